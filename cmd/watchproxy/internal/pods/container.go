package pods

import (
	"cmp"
	"fmt"
	"net"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
)

const (
	program   = "watchproxy"
	adminFlag = "--admin-listen"
	// configAnnotation is where the chart keeps a pod's config file.
	configAnnotation = "watchproxy.io/config"
)

// proxiesIn returns the containers that run `watchproxy serve`, native sidecars included.
func proxiesIn(pod *corev1.Pod) []corev1.Container {
	return slices.DeleteFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool {
		words := commandLine(c)
		isNamed := c.Name == program || strings.HasPrefix(path.Base(c.Image), program)
		at := slices.IndexFunc(words, func(word string) bool { return path.Base(word) == program })
		// The image's own command is `watchproxy serve`.
		serves := isNamed && (len(words) == 0 || slices.Contains(words, "serve")) ||
			at >= 0 && at+1 < len(words) && words[at+1] == "serve"
		return !serves
	})
}

// commandLine splits a shell's script into words too, and fills in the variables that have a plain value.
func commandLine(c corev1.Container) []string {
	line := strings.Join(slices.Concat(c.Command, c.Args), " ")
	for _, variable := range c.Env {
		if variable.ValueFrom == nil {
			line = strings.ReplaceAll(line, "$("+variable.Name+")", variable.Value)
		}
	}
	return strings.Fields(line)
}

// adminPort goes by the command line, then by the chart's config file, and then by the default.
func adminPort(pod *corev1.Pod, c corev1.Container) (uint16, error) {
	var file struct {
		Address string `json:"admin-listen"`
	}
	_ = yaml.Unmarshal([]byte(pod.Annotations[configAnnotation]), &file) // a proxy with a broken file doesn't run
	address, words := cmp.Or(file.Address, config.DefaultAdminListen), commandLine(c)
	for i, word := range words {
		if value, found := strings.CutPrefix(word, adminFlag+"="); found {
			address = value
		} else if word == adminFlag && i+1 < len(words) {
			address = words[i+1]
		}
	}
	_, text, _ := net.SplitHostPort(strings.Trim(address, `"'`))
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("its %s is %q, which names no port; give --admin-port", adminFlag, address)
	}
	return uint16(port), nil
}

// whyNotRunning is nil for a container that is worth asking, ready or not.
func whyNotRunning(pod *corev1.Pod, container string) error {
	for _, s := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		switch {
		case s.Name != container:
		case s.State.Waiting != nil:
			return fmt.Errorf("its container is waiting (%s)", s.State.Waiting.Reason)
		case s.State.Terminated != nil:
			return fmt.Errorf("its container has ended (%s)", s.State.Terminated.Reason)
		default:
			return nil
		}
	}
	if pod.Status.Phase != corev1.PodRunning {
		return fmt.Errorf("its pod is %s", pod.Status.Phase)
	}
	return nil
}
