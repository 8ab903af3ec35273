package cli

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

// dashboard lists by fetch and watches over a WebSocket, and begins again whenever that ends.
const dashboard = `<!doctype html><link rel="icon" href="data:,"><ul></ul><p id="lists">0</p><script type="module">
const given = new URLSearchParams(location.hash.slice(1)), token = given.get("token");
const url = given.get("server") + "/api/v1/configmaps";
async function follow() {
  const list = await (await fetch(url, {headers: {Authorization: "Bearer " + token}})).json();
  const names = new Set(list.items.map(item => item.metadata.name));
  const draw = () => document.querySelector("ul").replaceChildren(
    ...[...names].sort().map(name => Object.assign(document.createElement("li"), {textContent: name})), "end");
  const bearer = btoa(token).replaceAll("=", "").replaceAll("+", "-").replaceAll("/", "_");
  const socket = new WebSocket(url.replace("https", "wss") + "?watch=1&resourceVersion=" + list.metadata.resourceVersion,
    ["base64.binary.k8s.io", "base64url.bearer.authorization.k8s.io." + bearer]);
  socket.onopen = () => { lists.textContent++; draw(); };
  socket.onclose = follow;
  socket.onmessage = message => {
    const {type, object} = JSON.parse(message.data);
    if (type === "ADDED") names.add(object.metadata.name);
    if (type === "DELETED") names.delete(object.metadata.name);
    draw();
  };
}
follow();
</script>`

func TestAPageFollowsAllOfATenantsNamespacesOverOneWebSocket(t *testing.T) {
	f := newFixture(t)
	page := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, dashboard)
	}))
	t.Cleanup(page.Close)
	proxy := bed.StartProxy(t, f.Endpoint, "--cors-allowed-origins=^"+regexp.QuoteMeta(page.URL)+"$")
	user, other := f.reader(), f.direct.NewNamespace()
	b := startBrowser(t)
	b.call("Security.setIgnoreCertificateErrors", bed.Map{"ignore": true}, nil)
	b.open(page.URL + "#" + url.Values{"server": {proxy.View("mine").URL}, "token": {user.Token}}.Encode())
	shows := func(names string) {
		t.Helper()
		bed.WaitFor(t, "the page", names+" end", func() string {
			return strings.Join(strings.Fields(b.eval(`document.querySelector("ul")?.innerText`)), " ")
		})
	}

	shows("first")
	f.direct.Create(bed.ConfigMaps(other), bed.ConfigMap("other", "1"))
	f.direct.Create(f.path, bed.ConfigMap("second", "1"))
	shows("first second")
	binding := f.direct.Grant(user, other, bed.Read("configmaps"))
	shows("first other second")
	f.direct.Revoke(binding)
	shows("first second")
	if lists := b.eval("lists.textContent"); lists != "3" || len(b.complaints) > 0 {
		t.Errorf("the page listed %s times; complaints: %s", lists, b.complaints)
	}
}
