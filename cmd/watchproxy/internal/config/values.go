package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/watchproxy/watchproxy/settings"
)

// The kinds of value that are treated specially. A kind is also the placeholder in help.
const (
	kindBool = "bool"
	kindFile = "FILE"
	kindDir  = "DIR"
)

// scalar is a flag with one value, which is checked as it is set.
type scalar[T any] struct {
	target *T
	kind   string
	parse  func(string) (T, error)
	format func(T) string
}

func (s scalar[T]) Type() string   { return s.kind }
func (s scalar[T]) String() string { return s.format(*s.target) }

func (s scalar[T]) Set(text string) error {
	value, err := s.parse(text)
	if err == nil {
		*s.target = value
	}
	return err
}

func text[T ~string](target *T, kind string, checks ...func(string) error) pflag.Value {
	return scalar[T]{target, kind, func(s string) (T, error) { return T(s), checkAll(s, checks) }, func(v T) string { return string(v) }}
}

// Choice returns a flag value that takes one of a few words.
func Choice[T ~string](target *T, words ...string) pflag.Value {
	return text(target, strings.Join(words, "|"), oneOf(words))
}

func boolean(target *bool) pflag.Value {
	return scalar[bool]{target, kindBool, func(s string) (bool, error) {
		value, err := strconv.ParseBool(s)
		return value, want(err == nil, "true or false")
	}, strconv.FormatBool}
}

func duration(target *time.Duration, checks ...func(time.Duration) error) pflag.Value {
	return scalar[time.Duration]{target, "DURATION", func(s string) (time.Duration, error) {
		value, err := time.ParseDuration(s)
		return value, cmp.Or(want(err == nil, "a duration with a unit, such as 30s, 5m or 2h"), checkAll(value, checks))
	}, shortDuration}
}

var zeroUnits = strings.NewReplacer("h0m0s", "h", "m0s", "m")

func shortDuration(d time.Duration) string { return zeroUnits.Replace(d.String()) }

func count(target *int, check func(int) error) pflag.Value {
	return scalar[int]{target, "N", func(s string) (int, error) {
		value, err := strconv.Atoi(s)
		return value, cmp.Or(want(err == nil, "a whole number"), check(value))
	}, strconv.Itoa}
}

func size(target *int64) pflag.Value {
	return scalar[int64]{target, "SIZE", func(s string) (int64, error) {
		quantity, err := resource.ParseQuantity(s)
		// "512m" is a valid quantity, about half a byte, and never what was meant.
		valid := err == nil && !strings.HasSuffix(s, "m") && quantity.CmpInt64(1<<60) <= 0
		return quantity.Value(), cmp.Or(want(valid, "a size in bytes, such as 64Ki, 500M or 2Gi"), positive(quantity.Value()))
	}, func(v int64) string { return resource.NewQuantity(v, resource.BinarySI).String() }}
}

// list is a repeatable flag. Its first use replaces the default, and an empty value adds nothing.
type list struct {
	target *[]string
	kind   string
	// commas is false where an item may itself hold a comma.
	commas bool
	check  func(string) error
	used   bool
}

func (l *list) Type() string   { return l.kind }
func (l *list) String() string { return strings.Join(*l.target, ",") }

func (l *list) Set(text string) error {
	if !l.used {
		*l.target, l.used = nil, true
	}
	items := []string{text}
	if l.commas {
		items = strings.Split(text, ",")
	}
	for _, item := range items {
		if l.commas {
			item = strings.TrimSpace(item)
		}
		if item == "" {
			continue
		}
		if l.check != nil {
			if err := l.check(item); err != nil {
				return err
			}
		}
		*l.target = append(*l.target, item)
	}
	return nil
}

func resources(target *settings.Resources) pflag.Value {
	return &list{target: (*[]string)(target), kind: "RESOURCE[.GROUP]", commas: true,
		check: func(glob string) error { return settings.Resources{glob}.Validate() }}
}

func want(ok bool, what string) error {
	if ok {
		return nil
	}
	return errors.New("want " + what)
}

func checkAll[T any](value T, checks []func(T) error) error {
	for _, check := range checks {
		if err := check(value); err != nil {
			return err
		}
	}
	return nil
}

func positive[T ~int | ~int64](value T) error    { return want(value > 0, "more than 0") }
func notNegative[T ~int | ~int64](value T) error { return want(value >= 0, "0 or more") }

func atMost(limit time.Duration) func(time.Duration) error {
	return func(d time.Duration) error { return want(d <= limit, "at most "+shortDuration(limit)) }
}

func oneOf(words []string) func(string) error {
	return func(s string) error { return want(slices.Contains(words, s), "one of "+strings.Join(words, ", ")) }
}

func optional(check func(string) error) func(string) error {
	return func(s string) error {
		if s == "" {
			return nil
		}
		return check(s)
	}
}

func address(s string) error {
	_, port, err := net.SplitHostPort(s)
	_, portErr := strconv.ParseUint(port, 10, 16)
	return want(err == nil && portErr == nil, "HOST:PORT with no scheme, such as 127.0.0.1:8000, or :8000 for every interface")
}

func hostName(s string) error {
	isName := len(validation.IsDNS1123Subdomain(strings.ToLower(strings.TrimPrefix(s, "*.")))) == 0
	return want(isName || net.ParseIP(s) != nil, "a DNS name or an IP address, with no scheme or port")
}

func semver(s string) error {
	_, err := version.ParseSemantic(s)
	return want(err == nil, "a semantic version, such as v1.34.0")
}

func groupVersion(s string) error {
	group, apiVersion, _ := strings.Cut(s, "/")
	valid := len(validation.IsDNS1123Subdomain(group)) == 0 && len(validation.IsDNS1035Label(apiVersion)) == 0
	return want(valid, "GROUP/VERSION, such as example.com/v1")
}

func regularExpression(s string) error {
	if _, err := regexp.Compile(s); err != nil {
		return fmt.Errorf("want a regular expression: %w", err)
	}
	return nil
}
