package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/watchproxy/watchproxy/settings"
)

const viewsKey = "views"

// Nothing in a view may be empty: what is left of a line that was cut or commented out would widen it.
var errEmpty = errors.New("it is empty; give it a value, or take the key out")

var errUnknownViewKey = errors.New(
	"unknown key; a view has namespaces, namespace-selector, label-selectors, field-selectors and drop")

func readViews(node *yaml.Node) (map[string]settings.View, error) {
	entries, err := mapping(node)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", viewsKey, err)
	}
	views := map[string]settings.View{}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if views[name], err = readView(name, target(new(entries[name]))); err != nil {
			return nil, fmt.Errorf("view %q: %w", name, err)
		}
	}
	return views, nil
}

func readView(name string, node *yaml.Node) (v settings.View, err error) {
	if node.Tag == nullTag {
		return v, fmt.Errorf("line %d: it is empty; write {} for a view that narrows nothing", node.Line)
	}
	keys, err := mapping(node)
	if err != nil {
		return v, err
	}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		switch value := new(keys[key]); key {
		case "namespaces":
			v.Namespaces, err = readTexts(value)
		case "namespace-selector":
			v.NamespaceSelector, err = readText(value)
		case "label-selectors":
			v.LabelSelectors, err = readSelectors(value)
		case "field-selectors":
			v.FieldSelectors, err = readSelectors(value)
		case "drop":
			v.Drop, err = readTexts(value)
		default:
			err = errUnknownViewKey
		}
		if err != nil {
			return v, fmt.Errorf("line %d: %q: %w", keys[key].Line, key, err)
		}
	}
	if err := v.Validate(name); err != nil {
		return v, fmt.Errorf("line %d: %w", node.Line, err)
	}
	return v, nil
}

func readText(node *yaml.Node) (string, error) {
	node = target(node)
	text := strings.TrimSpace(node.Value)
	switch {
	case node.Kind != yaml.ScalarNode:
		return "", errors.New("want a single value here")
	case isTagged(node):
		return "", errTagged
	case node.Tag == nullTag || text == "":
		return "", errEmpty
	}
	return text, nil
}

// readTexts takes a list, or values with commas between them, as the file's other lists do.
func readTexts(node *yaml.Node) (texts []string, err error) {
	items := []*yaml.Node{node}
	if node = target(node); node.Kind == yaml.SequenceNode {
		items = node.Content
	}
	for _, item := range items {
		text, err := readText(item)
		if err != nil {
			return nil, err
		}
		for part := range strings.SplitSeq(text, ",") {
			texts = append(texts, strings.TrimSpace(part))
		}
	}
	if texts == nil {
		return nil, errEmpty
	}
	return texts, nil
}

func readSelectors(node *yaml.Node) (map[string]string, error) {
	keys, err := mapping(node)
	if err != nil {
		return nil, fmt.Errorf("give a selector for each resource, as in {pods: app=web}: %w", err)
	}
	if len(keys) == 0 {
		return nil, errEmpty
	}
	selectors := map[string]string{}
	for _, glob := range slices.Sorted(maps.Keys(keys)) {
		if selectors[glob], err = readText(new(keys[glob])); err != nil {
			return nil, fmt.Errorf("%q: %w", glob, err)
		}
	}
	return selectors, nil
}
