package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/watchproxy/watchproxy/test/bed"
)

// pod is a proxy with the GOMEMLIMIT that it would take from a container's limit.
type pod struct {
	*bed.Proxy
	t bed.T
	// limit, and all sizes below, are in MiB.
	limit, atStart float64
}

func startPod(t bed.T, limit int, args []string, contexts ...bed.KubeContext) *pod {
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{
		Kubeconfig: bed.Kubeconfig(t, contexts...),
		Args:       append([]string{"--all-contexts", "--profiling", "--max-watches-per-identity=10000"}, args...),
		Env:        []string{fmt.Sprintf("GOMEMLIMIT=%dMiB", min(limit*8/10, limit-60)), "GOGC=100"},
	})
	p := &pod{Proxy: proxy, t: t, limit: float64(limit)}
	// The cap counts what the runtime has never touched, or has given back, which a container's limit does not.
	// So it only protects the machine, and the cases compare the resident peak with the limit.
	untouched := p.memory("VmData") - p.memory("RssAnon")
	bed.Check(t, capMemory(proxy.Pid(), uint64(2*p.limit+untouched)*mebibyte))
	p.atStart = p.peak()
	return p
}

// peak is the most that has ever been resident.
func (p *pod) peak() float64 { return p.memory("VmHWM") }

// memory reads a size from the kernel's status of the process.
func (p *pod) memory(field string) float64 {
	page, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid()))
	_, line, _ := strings.Cut(string(page), field+":")
	var kibibytes float64
	if _, scanErr := fmt.Sscan(line, &kibibytes); scanErr != nil || !p.Running() {
		p.t.Fatalf("the proxy has died in a pod of %v MiB (%v)", p.limit, err)
	}
	return kibibytes / 1024
}

// live is the heap and the stacks after a collection.
func (p *pod) live() float64 {
	return (measure(p.t, p.Proxy).heap + p.Metrics().Sum("go_memstats_stack_inuse_bytes")) / mebibyte
}

func (p *pod) budget() float64 {
	var report struct{ MaxCacheBytes float64 }
	p.Status(&report)
	return report.MaxCacheBytes / mebibyte
}

func (p *pod) expectWithinLimit(what string) { atMost(p.t, what+": peak MiB", p.peak(), p.limit) }

func (p *pod) expectGrowth(what string, most float64) {
	atMost(p.t, what+": MiB more", p.peak()-p.atStart, most)
}

func atMost(t bed.T, what string, got, most float64) {
	fmt.Printf("%-90s %8.4g   at most %.4g\n", what, got, most)
	if got > most {
		t.Errorf("%s is %.4g, and should be at most %.4g", what, got, most)
	}
}
