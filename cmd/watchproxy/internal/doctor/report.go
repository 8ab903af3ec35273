package doctor

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/tls"
)

// Report is the result of Run. Its JSON field names are a public interface.
type Report struct {
	OK       bool      `json:"ok"`
	Clusters []Cluster `json:"clusters"`
	// Certificate is about the proxy's own serving certificate, if it was given one.
	Certificate *Finding `json:"certificate,omitempty"`
}

// CheckCertificate adds what consumers would make of the serving certificate in these files.
func (r *Report) CheckCertificate(certFile, keyFile string, hosts []string) {
	serving, err := tls.Load(certFile, keyFile)
	if err == nil {
		err = serving.Check(hosts)
	}
	if err != nil {
		r.OK, r.Certificate = false, &Finding{Check: "certificate", Level: LevelFault, Message: err.Error()}
		return
	}
	r.Certificate = &Finding{Check: "certificate", Level: LevelOK, Message: "It is valid until " + serving.Leaf().NotAfter.Format(time.DateOnly) + "."}
}

// Cluster is what was found in one cluster, in the order of the checks.
type Cluster struct {
	Name     string    `json:"name"`
	Server   string    `json:"server,omitempty"`
	OK       bool      `json:"ok"`
	Findings []Finding `json:"findings"`
}

// Level says how much a finding matters.
type Level string

// The levels. Only a fault fails a cluster.
const (
	LevelOK    Level = "ok"
	LevelNote  Level = "note"
	LevelFault Level = "fault"
)

// Finding is one result of one check.
type Finding struct {
	Check    string         `json:"check"`
	Level    Level          `json:"level"`
	Kind     diagnosis.Kind `json:"kind,omitempty"`
	Identity string         `json:"identity,omitempty"`
	Message  string         `json:"message"`
	Cure     string         `json:"cure,omitempty"`
	// Manifest is YAML that mends it, and Hide the values of --hide that avoid it.
	Manifest string   `json:"manifest,omitempty"`
	Hide     []string `json:"hide,omitempty"`
}

// Faulty counts the clusters that have a fault.
func (r Report) Faulty() int {
	faulty := 0
	for _, c := range r.Clusters {
		if !c.OK {
			faulty++
		}
	}
	return faulty
}

// WriteText writes the report for a terminal. Manifests are not indented, so that they can be pasted.
func (r Report) WriteText(w io.Writer) error {
	var text strings.Builder
	if r.Certificate != nil {
		text.WriteString("this proxy\n")
		r.Certificate.writeText(&text)
		text.WriteString("\n")
	}
	for _, c := range r.Clusters {
		text.WriteString(printable(strings.TrimSpace(c.Name+"  "+c.Server)) + "\n")
		for _, f := range c.Findings {
			f.writeText(&text)
		}
		for _, f := range c.Findings {
			if f.Manifest != "" {
				fmt.Fprintf(
					&text,
					"\n# Give this to `kubectl apply -f -` as an administrator of %s:\n%s",
					strconv.Quote(c.Name),
					f.Manifest,
				)
			}
		}
		text.WriteString("\n")
	}
	fmt.Fprintf(&text, "Checked %s: %d with a fault.\n", count(len(r.Clusters), "cluster"), r.Faulty())
	_, err := io.WriteString(w, text.String())
	return err
}

func (f Finding) writeText(text *strings.Builder) {
	line := func(level, label, content string) {
		fmt.Fprintf(text, "  %-5s  %-14s  %s\n", level, label, printable(content))
	}
	level := string(f.Level)
	if f.Level == LevelFault {
		level = "FAULT"
	}
	line(level, f.Check, f.Message)
	if f.Identity != "" {
		line("", "  as", f.Identity)
	}
	if f.Cure != "" {
		line("", "  cure", f.Cure)
	}
	label := "  or hide"
	for _, glob := range f.Hide {
		line("", label, "--hide '"+strings.ReplaceAll(glob, "'", `'\''`)+"'")
		label = ""
	}
}

// printable keeps a cluster's text from steering the terminal.
func printable(text string) string {
	if strings.ContainsFunc(text, unicode.IsControl) {
		return strconv.Quote(text)
	}
	return text
}
