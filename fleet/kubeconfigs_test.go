package fleet

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// kubeconfig is laid out as kubectl writes one. Each context is NAME=HOST, and the first is current.
func kubeconfig(contexts ...string) string {
	var clusters, entries, users string
	for _, context := range contexts {
		name, host, _ := strings.Cut(context, "=")
		clusters += fmt.Sprintf("- cluster:\n    server: https://%s\n  name: %s\n", host, name)
		entries += fmt.Sprintf("- context:\n    cluster: %s\n    user: %[1]s\n  name: %[1]s\n", name)
		users += fmt.Sprintf("- name: %s\n  user:\n    token: s3cret\n", name)
	}
	current, _, _ := strings.Cut(contexts[0], "=")
	return "apiVersion: v1\nclusters:\n" + clusters + "contexts:\n" + entries + "current-context: " + current + "\nkind: Config\nusers:\n" + users
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
}

func watch(options KubeconfigOptions) *names {
	return &names{sources: []Source{NewKubeconfigs(options)}}
}

// load reads twice, which lets the files settle.
func load(n *names) string {
	loadOnce(n)
	return loadOnce(n)
}

// loadOnce sums up a reading as "NAME=HOST NAME=broken", with "!" at the end for an error.
func loadOnce(n *names) string {
	entries, err := n.load()
	var words []string
	for _, e := range entries {
		host := "broken"
		if e.Err == nil {
			host = strings.TrimPrefix(e.Config.Host, "https://")
		}
		words = append(words, e.Name+"="+host)
	}
	if err != nil {
		words = append(words, "!")
	}
	return strings.Join(words, " ")
}

func TestBadSourcesGiveOneLineThatNamesThemAndNoSecret(t *testing.T) {
	good := kubeconfig("a=a.test")
	for content, want := range map[string]string{
		"":                             "has no context",
		"s3cret":                       "not a kubeconfig",
		good + "\ttoken: s3cret":       "yaml: line",
		good + "    password: *s3cret": "not a kubeconfig",
		good + "    as: [s3cret]":      "wrong type",
		good + "- name: a\n  user: {token: s3cret}":                                     `duplicate name "a"`,
		good + "    client-key-data: s3cret!":                                           "base64",
		strings.Replace(good, "token: s3cret", "tokenFile: gone", 1):                    "gone: no such file",
		strings.Replace(good, "current-context: a", "current-context: b", 1):            `no context "b"`,
		strings.Replace(good, "current-context: a", "", 1):                              "no current-context",
		strings.Replace(good, "user: a", "user: b", 1):                                  `user "b" is not defined`,
		strings.Replace(good, "token: s3cret", "auth-provider: {name: gcp}", 1):         `auth-provider "gcp"`,
		strings.Replace(good, "https://a.test", "ftp://me:s3cret@a.test", 1):            `"ftp://a.test" is not a URL`,
		strings.Replace(good, "a.test", "a.test\n    proxy-url: x://me:s3/s3cret@p", 1): "proxy-url",
	} {
		path := write(t, filepath.Join(t.TempDir(), "config"), content)
		entries, err := Load(NewKubeconfigs(KubeconfigOptions{Kubeconfig: path}))
		if text := fmt.Sprint(err); entries != nil || !strings.Contains(text, want) || !strings.Contains(text, path) || strings.Contains(text, "s3") || strings.Contains(text, "\n") {
			t.Errorf("got %d entries and %q, want %q, from:\n%s", len(entries), text, want, content)
		}
	}
}

func TestFilesMergeAsInKubectlWithPathsRelativeToEach(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/one/config", strings.Replace(kubeconfig("a=first.test"), "token: s3cret", "tokenFile: token", 1))
	write(t, dir+"/one/token", "s3cret")
	write(t, dir+"/two", kubeconfig("b=b.test", "a=second.test", "c=[bad"))
	t.Setenv("KUBECONFIG", strings.Join([]string{dir + "/missing", dir + "/one/config", "", dir + "/two"}, string(filepath.ListSeparator)))
	expect(t, load(watch(KubeconfigOptions{})), "a=first.test")
	expect(t, load(watch(KubeconfigOptions{AllContexts: true})), "a=first.test b=b.test c=broken")
	expect(t, load(watch(KubeconfigOptions{Contexts: []string{"b", "b"}})), "b=b.test")
	expect(t, load(watch(KubeconfigOptions{Contexts: []string{"b", "typo"}})), "!")
	expect(t, load(watch(KubeconfigOptions{Kubeconfig: dir + "/missing"})), "!")
}

func TestTheServedContextOutlastsASwitch(t *testing.T) {
	path := write(t, t.TempDir()+"/config", kubeconfig("a=a.test", "b=b.test"))
	loader := watch(KubeconfigOptions{Kubeconfig: path})
	expect(t, load(loader), "a=a.test")
	write(t, path, kubeconfig("b=b.test", "a=a.test"))
	loader.sources[0].(*Kubeconfigs).SetOptions(KubeconfigOptions{Kubeconfig: path})
	expect(t, load(loader), "a=a.test")
	write(t, path, kubeconfig("b=b.test"))
	expect(t, load(loader), "a=broken")
}

func TestAFileThatIsStillBeingWrittenKeepsItsLastGoodState(t *testing.T) {
	path := write(t, t.TempDir()+"/config", kubeconfig("a=a.test", "b=b.test"))
	loader := watch(KubeconfigOptions{Kubeconfig: path, AllContexts: true})
	expect(t, load(loader), "a=a.test b=b.test")
	next := kubeconfig("a=moved.test")
	for length := range len(next) + 1 {
		write(t, path, next[:length])
		expect(t, strings.TrimSuffix(loadOnce(loader), " !"), "a=a.test b=b.test")
	}
	expect(t, loadOnce(loader), "a=moved.test")
}

func TestAnEmptyBrokenOrMissingFileKeepsItsLastGoodState(t *testing.T) {
	path := write(t, t.TempDir()+"/config", kubeconfig("a=a.test", "b=b.test"))
	loader := watch(KubeconfigOptions{Kubeconfig: path, AllContexts: true})
	expect(t, load(loader), "a=a.test b=b.test")
	for _, content := range []string{"", "\n", "clusters: ["} {
		write(t, path, content)
		expect(t, load(loader), "a=a.test b=b.test !")
	}
	check(t, os.Remove(path))
	expect(t, load(loader), "a=a.test b=b.test !")
	write(t, path, kubeconfig("b=b.test", "c=c.test"))
	expect(t, load(loader), "b=b.test c=c.test")
	write(t, path, "apiVersion: v1\nclusters: null\ncontexts: null\nkind: Config\nusers: null\n")
	expect(t, load(loader), "")
}

func TestAnEntryThatBreaksKeepsItsStateUnlessItsServerMoved(t *testing.T) {
	filed := strings.NewReplacer("token: s3cret", "tokenFile: token")
	path := write(t, t.TempDir()+"/config", kubeconfig("a=a.test"))
	loader := watch(KubeconfigOptions{Kubeconfig: path})
	expect(t, load(loader), "a=a.test")
	write(t, path, filed.Replace(kubeconfig("a=a.test")))
	expect(t, load(loader), "a=a.test !")
	write(t, path, filed.Replace(kubeconfig("a=moved.test")))
	expect(t, load(loader), "a=broken")
	write(t, filepath.Dir(path)+"/token", "s3cret")
	expect(t, load(loader), "a=moved.test")
}

func TestADirectoryNamesClustersAfterFilesAndSecrets(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/plain.yaml", kubeconfig("default=plain.test"))
	write(t, dir+"/several", kubeconfig("x=x.test", "z=z.test"))
	write(t, dir+"/bad.yaml", "{")
	write(t, dir+"/README.md", "# Clusters")
	write(t, dir+"/pair/east.yaml", kubeconfig("default=east.test"))
	write(t, dir+"/pair/west.yaml", kubeconfig("default=west.test"))
	write(t, dir+"/secret/..2026/value", kubeconfig("default=secret.test"))
	write(t, dir+"/secret/..2026/token", "s3cret")
	check(t, os.Symlink("..2026", dir+"/secret/..data"))
	for _, key := range []string{"value", "token", "removed.yaml"} {
		check(t, os.Symlink("..data/"+key, dir+"/secret/"+key))
	}
	expect(t, load(watch(KubeconfigOptions{Dir: dir})),
		"bad=broken pair/east=east.test pair/west=west.test plain=plain.test secret=secret.test several/x=x.test several/z=z.test")
	expect(t, load(watch(KubeconfigOptions{Dir: dir + "/missing"})), "!")
}

func TestAClashOfNamesNeverPicksAnotherCluster(t *testing.T) {
	dir := t.TempDir()
	loader := watch(KubeconfigOptions{Dir: dir})
	expect(t, load(loader), "")
	write(t, dir+"/prod/value", kubeconfig("default=first.test"))
	expect(t, load(loader), "prod=first.test")
	write(t, dir+"/prod.yaml", kubeconfig("default=second.test"))
	expect(t, load(loader), "prod=first.test !")
	expect(t, load(watch(KubeconfigOptions{Dir: dir})), "prod=broken")

	check(t, os.Remove(dir+"/prod.yaml"))
	other := write(t, t.TempDir()+"/config", kubeconfig("prod=third.test", "dev=dev.test"))
	expect(t, load(watch(KubeconfigOptions{Dir: dir, Kubeconfig: other, AllContexts: true})), "dev=dev.test prod=broken")
}
