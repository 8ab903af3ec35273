package statusview

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/watchproxy/watchproxy/status"
)

const (
	none          = "<none>"
	allNamespaces = "<all>"
)

// table's columns are named in one text. One named MESSAGE or DETAIL is prose, and comes last.
type table struct {
	name, title string
	columns     string
	rows        func(View) [][]string
}

var tables = []table{
	{"clusters", "Clusters", "CLUSTER STATE MODE STREAMS WATCHES SERVER", wholeClusterRows},
	{"replicas", "Replicas", "REPLICA VERSION AGE WATCHES MEMORY CACHE MESSAGE", replicaRows},
	{"errors", "Errors", "REPLICA? CLUSTER OF WHEN KIND MESSAGE", byReplica(allErrorRows)},
	{"endpoints", "Endpoints", "REPLICA? CLUSTER URL STATE IN-USE", byReplica(byCluster(endpointRows))},
	{"premises", "Premises", "CLUSTER PREMISE STATE DETAIL", byCluster(premiseRows)},
	{"passed-through", "Passed through", "CLUSTER REASON CONNECTIONS DETAIL", byCluster(passedThroughRows)},
	{"write-loops", "Write loops", "CLUSTER USER RESOURCE NAMESPACES OBJECT WRITES/MIN BRAKED AGE", byCluster(writeLoopRows)},
	{"incidents", "Cut off or refused", "CLUSTER USER KIND RESOURCE REQUESTS LAST DETAIL", byCluster(incidentRows)},
	{
		"streams", "Streams", "REPLICA? CLUSTER RESOURCE VERSION NAMESPACE FORMAT STATE OBJECTS BYTES WATCHES LAST-CONTACT RECONNECTS SHARED",
		byReplica(byCluster(streamRows)),
	},
	{"consumers", "Consumers", "CLUSTER USER RESOURCE NAMESPACE SOURCE REASON WATCHES LAG", byCluster(consumerRows)},
	{"unshared", "Not shared", "CLUSTER RESOURCE REASON REQUESTS LAST DETAIL", byCluster(unsharedRows)},
	{"queues", "Queues", "CLUSTER WORK RUNNING WAITING BUSIEST-USER REFUSED LAST-REFUSED-USER", byCluster(queueRows)},
	{"reviews", "Access reviews", "CLUSTER CAUSE PER-MINUTE TOTAL RBAC-FOLLOWED DETAIL", byCluster(reviewRows)},
	{"tokens", "Issued tokens", "CLUSTER ID USER GROUPS EXPIRES LEFT LAST-USED", byCluster(tokenRows)},
	{"shims", "Shims", "CLUSTER ENDPOINT ANSWERS LAST DETAIL", byCluster(shimRows)},
}

// replicaColumn is left out unless the view adds up replicas.
const replicaColumn = "REPLICA?"

// Tables returns the names that Print accepts.
func Tables() []string {
	var names []string
	for _, t := range tables {
		names = append(names, t.name)
	}
	return names
}

// Print writes the named tables, or all, leaving out those with no rows. It reports whether any had one.
// With a width above 0, prose that would not fit goes below its row.
func Print(out io.Writer, view View, names []string, width int) (found bool, err error) {
	var blocks []string
	for _, t := range tables {
		if len(names) > 0 && !slices.Contains(names, t.name) {
			continue
		}
		lines := t.lines(view, width)
		if len(lines) > 0 && len(names) != 1 {
			lines = slices.Insert(lines, 0, t.title+":")
		}
		if len(lines) > 0 {
			blocks = append(blocks, strings.Join(lines, "\n")+"\n")
		}
	}
	_, err = io.WriteString(out, strings.Join(blocks, "\n"))
	return len(blocks) > 0, err
}

func (t table) lines(view View, width int) []string {
	rows, header := t.rows(view), strings.Fields(t.columns)
	if len(rows) == 0 {
		return nil
	}
	if header[0] == replicaColumn {
		if header[0] = "REPLICA"; view.Replicas == nil {
			header = header[1:]
		}
	}
	sortNaturally(rows)
	rows, last := slices.Insert(rows, 0, header), len(header)-1
	lines := align(rows, len(header), 3)
	isTooWide := func(line string) bool { return width > 0 && utf8.RuneCountInString(line) > width }
	if header[last] != "MESSAGE" && header[last] != "DETAIL" || !slices.ContainsFunc(lines, isTooWide) {
		return lines
	}
	const indent = "    "
	lines = nil
	for i, line := range align(rows, last, 3) {
		if lines = append(lines, line); i > 0 {
			for _, text := range wrap(printable(rows[i][last]), width-len(indent)) {
				lines = append(lines, indent+text)
			}
		}
	}
	return lines
}

// align returns a line for each row, with its first so many cells in columns.
func align(rows [][]string, columns, padding int) []string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 6, 4, padding, ' ', 0)
	for _, row := range rows {
		cells := make([]string, columns)
		for i := range cells {
			cells[i] = printable(cmp.Or(row[i], none))
		}
		_, _ = fmt.Fprintln(w, strings.Join(cells, "\t")) // a Builder takes all
	}
	_ = w.Flush()
	return strings.Split(strings.TrimSuffix(text.String(), "\n"), "\n")
}

// byCluster puts each cluster's name before its rows.
func byCluster(rowsOf func(c status.Cluster, now time.Time) [][]string) func(View) [][]string {
	return func(view View) (rows [][]string) {
		for _, c := range view.Clusters {
			rows = append(rows, prefixed(c.Name, rowsOf(c, view.Time))...)
		}
		return rows
	}
}

// byReplica is for what each replica has for itself, and so can't be added up.
func byReplica(rowsOf func(View) [][]string) func(View) [][]string {
	return func(view View) (rows [][]string) {
		if view.Replicas == nil {
			return rowsOf(view)
		}
		for _, r := range answering(view.Replicas) {
			rows = append(rows, prefixed(r.Name, rowsOf(View{Report: *r.Report}))...)
		}
		return rows
	}
}

func prefixed(cell string, rows [][]string) [][]string {
	for i, row := range rows {
		rows[i] = slices.Insert(row, 0, cell)
	}
	return rows
}
