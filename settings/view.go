package settings

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchproxy/watchproxy/settings/internal/spelling"
)

const builtInView, droppable = "mine", "metadata.managedFields"

// View narrows the lists and watches under /views/NAME, in every cluster. It grants nothing,
// and is no security boundary: a consumer can leave the path out. The zero value narrows nothing.
type View struct {
	// Namespaces, or else those that the label selector NamespaceSelector picks, are the only ones shown.
	Namespaces        []string
	NamespaceSelector string
	// LabelSelectors and FieldSelectors are added to the consumer's own. Each key is a glob, as in Resources.
	LabelSelectors, FieldSelectors map[string]string
	// Drop names what is left out of each object. There is only "metadata.managedFields".
	Drop []string
}

// Validate returns the first reason for which the view can't be served under that name.
func (v View) Validate(name string) error {
	switch {
	case name == builtInView:
		return errors.New("that name is the built-in view's; choose another")
	case len(validation.IsDNS1123Label(name)) > 0:
		return errors.New("a view's name has at most 63 lower-case letters, digits and inner dashes")
	case len(v.Namespaces) > 0 && v.NamespaceSelector != "":
		return errors.New("namespaces and namespace-selector exclude each other; give one")
	}
	for _, namespace := range v.Namespaces {
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			return fmt.Errorf("namespaces: %q is not a namespace's name", namespace)
		}
	}
	for _, target := range v.Drop {
		if target != droppable {
			return fmt.Errorf("drop: %q can't be dropped; only %s can", target, droppable)
		}
	}
	picks, err := labels.Parse(v.NamespaceSelector)
	if err != nil {
		return fmt.Errorf("namespace-selector: %w", err)
	}
	if v.NamespaceSelector != "" && picks.Empty() {
		return errors.New("namespace-selector: the selector is empty")
	}
	err = validateSelectors(v.LabelSelectors, func(s string) (selector, error) { return labels.Parse(s) })
	if err != nil {
		return fmt.Errorf("label-selectors: %w", err)
	}
	err = validateSelectors(v.FieldSelectors, func(s string) (selector, error) { return fields.ParseSelector(s) })
	if err != nil {
		return fmt.Errorf("field-selectors: %w", err)
	}
	return nil
}

type selector interface{ Empty() bool }

func validateSelectors(byGlob map[string]string, parse func(string) (selector, error)) error {
	for _, glob := range slices.Sorted(maps.Keys(byGlob)) {
		if err := validateKey(glob); err != nil {
			return err
		}
		parsed, err := parse(byGlob[glob])
		if err != nil {
			return fmt.Errorf("%q: %w", glob, err)
		}
		if parsed.Empty() {
			return fmt.Errorf("%q: the selector is empty", glob)
		}
	}
	return nil
}

// validateKey is stricter than Resources about a custom group: a key that matches nothing widens the view.
func validateKey(glob string) error {
	if strings.Contains(glob, ",") {
		return fmt.Errorf("%q: give each resource a key of its own", glob)
	}
	if err := (Resources{glob}).Validate(); err != nil {
		return err
	}
	if spelling.HasVersion(glob) {
		return fmt.Errorf("%q: %w", glob, spelling.ErrVersion)
	}
	resource, _, _ := strings.Cut(strings.ToLower(glob), ".")
	if !strings.HasSuffix(resource, "s") && !spelling.IsPattern(resource) {
		return fmt.Errorf("%q: want the plural that the API's paths have; put * after one that ends in no s", glob)
	}
	return nil
}
