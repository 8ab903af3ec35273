package attach

import (
	"fmt"
	"io"
	"maps"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/watchproxy/watchproxy/internal/clustersecret"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

// edited returns a copy of the Secret with the edit made.
func edited(s clustersecret.Secret, e clustersecret.Edit) clustersecret.Secret {
	s.Data, s.Annotations = maps.Clone(s.Data), maps.Clone(s.Annotations)
	if s.Data == nil {
		s.Data = map[string][]byte{}
	}
	s.Data[e.Key] = e.Value
	delete(s.Annotations, clustersecret.Annotation)
	return s
}

// PrintTable writes a row for each outcome. It shows no credential.
func PrintTable(out io.Writer, format *clustersecret.Format, outcomes []Outcome, dryRun bool) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "CLUSTER\tSECRET\tSERVER\tRESULT\tNOTE") // Flush reports it
	for _, o := range outcomes {
		result := string(o.Result)
		if dryRun && (o.Result == Attached || o.Result == Detached) {
			result = "would be " + result
		}
		access, _ := format.Access(&o.Secret) // the note has its error
		cells := []string{o.Cluster, o.Secret.Name, access.Cluster.Server, result, o.Note}
		for i, cell := range cells {
			cells[i] = strings.Map(printable, diagnosis.WithoutUserinfo(cell))
		}
		_, _ = fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// printable keeps a Secret's text from steering the terminal.
func printable(r rune) rune {
	if unicode.IsControl(r) {
		return ' '
	}
	return r
}

type manifest struct {
	metav1.TypeMeta `json:",inline"`

	Metadata struct {
		Name        string            `json:"name"`
		Namespace   string            `json:"namespace"`
		Labels      map[string]string `json:"labels,omitempty"`
		Annotations map[string]string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Type       string            `json:"type,omitempty"`
	StringData map[string]string `json:"stringData,omitempty"`
	Data       map[string][]byte `json:"data,omitempty"`
}

// PrintYAML writes each Secret that could be moved, whole, as its owner should keep it. That includes its credential.
func PrintYAML(out io.Writer, moved Moved) error {
	var secrets []*clustersecret.Secret
	if moved.Authority != nil {
		secrets = append(secrets, moved.Authority)
	}
	for _, o := range moved.Outcomes {
		if o.Result != LeftAlone && !clustersecret.IsInCluster(&o.Secret) {
			secrets = append(secrets, &o.Secret)
		}
	}
	for _, s := range secrets {
		m := manifest{Type: s.Type, StringData: map[string]string{}, Data: map[string][]byte{}}
		m.APIVersion, m.Kind = "v1", "Secret"
		m.Metadata.Name, m.Metadata.Namespace, m.Metadata.Labels = s.Name, s.Namespace, s.Labels
		m.Metadata.Annotations = maps.Clone(s.Annotations)
		delete(m.Metadata.Annotations, "kubectl.kubernetes.io/last-applied-configuration")
		for key, value := range s.Data {
			if utf8.Valid(value) {
				m.StringData[key] = string(value)
			} else {
				m.Data[key] = value
			}
		}
		document, err := yaml.Marshal(m)
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintf(out, "---\n%s", document); err != nil {
			return err
		}
	}
	return nil
}
