package cluster

import (
	"os"
)

// value is given in the kubeconfig itself or in a file, which may change. If it has both, the file wins.
type value struct{ inline, file string }

// material is a CA and credentials, as read or issued at one time. Every part of it has been found usable.
type material struct {
	ca, cert, key, token string
	tokenIsFromFile      bool
}

func dataOrFile(data []byte, file string) value {
	if len(data) > 0 {
		return value{inline: string(data)}
	}
	return value{file: file}
}

func (v value) isSet() bool { return v != value{} }

func (v value) read() (string, error) {
	if v.file == "" {
		return v.inline, nil
	}
	data, err := os.ReadFile(v.file)
	return string(data), err
}

func (v value) describe(what string) string {
	if v.file == "" {
		return "the " + what
	}
	return "the " + what + " file " + v.file
}
