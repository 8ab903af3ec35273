// Package query reads the parameters of a list or a watch.
//
// It accepts only what every API server reads in the same way. Anything else is an error, so that
// the caller forwards the request and the cluster answers in its own words.
package query

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var (
	// ErrUnknown is a parameter that may change the answer in a way that we don't know.
	ErrUnknown = errors.New("unknown parameter")
	// ErrInvalid is a query that the cluster may refuse, in words of its own.
	ErrInvalid = errors.New("invalid query")
)

// maxTimeout keeps a number of seconds from overflowing a time.Duration.
const maxTimeout = 100 * 365 * 24 * time.Hour

// Options are the parameters of a list or a watch.
type Options struct {
	Watch           bool
	Selector        Selector
	ResourceVersion string
	Match           metav1.ResourceVersionMatch
	Limit           int64
	Continue        string
	Bookmarks       bool
	// SendInitialEvents is nil unless the consumer said.
	SendInitialEvents *bool
	// Timeout is timeoutSeconds, or zero.
	Timeout time.Duration
	// RequestTimeout is the parameter timeout, or zero.
	RequestTimeout time.Duration
	// IncludeObject is what a Table's rows hold.
	IncludeObject metav1.IncludeObjectPolicy
}

// IsTrue reads a boolean parameter as the API server does: the empty string is true.
func IsTrue(values []string) bool {
	return len(values) > 0 && values[0] != "0" && !strings.EqualFold(values[0], "false")
}

// Parse reads a query. It accepts only what every API server reads as we do.
func Parse(values url.Values) (Options, error) {
	var o Options
	for name, all := range values {
		if len(all) != 1 {
			return o, fmt.Errorf("%w: %q is repeated", ErrInvalid, name)
		}
		if err := o.set(name, all); err != nil {
			return o, err
		}
	}
	var err error
	o.Selector, err = ParseSelector(values.Get("labelSelector"), values.Get("fieldSelector"))
	if err != nil {
		return o, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	if err := o.validate(); err != nil {
		return o, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return o, nil
}

func (o *Options) set(name string, values []string) error {
	valid := true
	switch value := values[0]; name {
	case "labelSelector", "fieldSelector":
	case "watch":
		o.Watch = IsTrue(values)
	case "allowWatchBookmarks":
		o.Bookmarks = IsTrue(values)
	case "sendInitialEvents":
		o.SendInitialEvents = new(IsTrue(values))
	case "resourceVersion":
		o.ResourceVersion = value
	case "resourceVersionMatch":
		o.Match = metav1.ResourceVersionMatch(value)
	case "continue":
		o.Continue = value
	case "includeObject":
		o.IncludeObject = metav1.IncludeObjectPolicy(value)
		valid = o.IncludeObject == metav1.IncludeMetadata || o.IncludeObject == metav1.IncludeObject
	case "limit":
		limit, err := strconv.ParseInt(value, 10, 64)
		o.Limit, valid = limit, err == nil && limit >= 0
	case "timeoutSeconds":
		seconds, err := strconv.ParseInt(value, 10, 64)
		o.Timeout = time.Duration(seconds) * time.Second
		valid = err == nil && seconds >= 0 && seconds < int64(maxTimeout/time.Second)
	case "timeout":
		// client-go sends this beside timeoutSeconds. The API server ignores it on a watch.
		timeout, err := time.ParseDuration(value)
		o.RequestTimeout, valid = timeout, err == nil && timeout >= 0
	default:
		return fmt.Errorf("%w %q", ErrUnknown, name)
	}
	if !valid {
		return fmt.Errorf("%w: the value of %q", ErrInvalid, name)
	}
	return nil
}

// validate refuses parameters that don't go together.
func (o *Options) validate() error {
	// The server's storage layer judges these two, after validation has let them through.
	if o.Continue != "" && (o.Watch || o.ResourceVersion != "") {
		return errors.New("continue goes with neither watch nor resourceVersion")
	}
	version := o.ResourceVersion
	if version == "0" {
		// An exact list is forwarded under a reason of its own, whatever its version; the cluster refuses this one.
		version = "1"
	}
	const streamingLists = true
	return validation.ValidateListOptions(&internalversion.ListOptions{
		Watch:                o.Watch,
		ResourceVersion:      version,
		ResourceVersionMatch: o.Match,
		Continue:             o.Continue,
		SendInitialEvents:    o.SendInitialEvents,
	}, streamingLists).ToAggregate()
}

// HasVersion reports whether the query names a particular version: neither none nor "0".
func (o *Options) HasVersion() bool { return o.ResourceVersion != "" && o.ResourceVersion != "0" }

// Exact reports whether a list asks for the state at one version, as a version with a limit does.
func (o *Options) Exact() bool {
	return o.Match == metav1.ResourceVersionMatchExact || o.Match == "" && o.Limit > 0 && o.HasVersion()
}

// Resumes reports whether a watch goes on from a particular version.
func (o *Options) Resumes() bool { return o.Watch && o.HasVersion() && !o.WantsState() }

// WantsState reports whether a watch begins with the objects that exist.
func (o *Options) WantsState() bool {
	if o.SendInitialEvents != nil {
		return *o.SendInitialEvents
	}
	return !o.HasVersion()
}

// Values is the reverse of Parse.
func (o *Options) Values() url.Values {
	values := o.Selector.Values()
	set := func(name, value string, isSet bool) {
		if isSet {
			values.Set(name, value)
		}
	}
	set("watch", "true", o.Watch)
	set("resourceVersion", o.ResourceVersion, o.ResourceVersion != "")
	set("resourceVersionMatch", string(o.Match), o.Match != "")
	set("limit", strconv.FormatInt(o.Limit, 10), o.Limit > 0)
	set("continue", o.Continue, o.Continue != "")
	set("allowWatchBookmarks", "true", o.Bookmarks)
	set("timeoutSeconds", strconv.Itoa(int(o.Timeout/time.Second)), o.Timeout > 0)
	set("timeout", o.RequestTimeout.String(), o.RequestTimeout > 0)
	set("includeObject", string(o.IncludeObject), o.IncludeObject != "")
	if o.SendInitialEvents != nil {
		values.Set("sendInitialEvents", strconv.FormatBool(*o.SendInitialEvents))
	}
	return values
}
