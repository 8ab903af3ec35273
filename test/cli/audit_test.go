package cli

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

func TestAnIssuedTokenIsTracedInTheLogsTheStatusAndTheMetrics(t *testing.T) {
	f := newFixture(t)
	own, user, auditLog := f.reader(), f.reader(), filepath.Join(t.TempDir(), "audit.log")
	f.direct.Grant(own, "", bed.Allow("users", "impersonate"), bed.Allow("groups", "impersonate"))
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{
		Kubeconfig: bed.Kubeconfig(t, f.context("test", own)),
		Args:       []string{"--access-log", "--audit-log-path=" + auditLog, quickReload},
	})
	issued := proxy.Issue("--as", user.Name, "--as-group=dev", "--duration=8h")
	client := proxy.Client(issued)
	list := client.Get(f.path + "?resourceVersion=0&fieldSelector=metadata.name%3Dfirst")

	var report struct {
		Clusters []struct{ Tokens []struct{ ID string } }
	}
	proxy.Status(&report)
	id := report.Clusters[0].Tokens[0].ID
	bed.Contains(t, proxy.WaitLog(`"verb":"list"`), `"name":"first"`, `"source":"cache"`, `"user":"`+user.Name,
		`"groups":["dev","system:authenticated"]`, `"tokenID":"`+id, fmt.Sprintf(`"bytes":%d,`, len(list.Body)))
	bed.Contains(t, printStatus(t, proxy, "tokens"), "test "+id+" "+user.Name+" dev ", " 7h59m ")
	metrics := proxy.Metrics()
	expiry := time.Unix(int64(metrics.Sum("watchproxy_issued_token_expiry_timestamp_seconds", "id="+id)), 0)
	if time.Until(expiry).Round(time.Hour) != 8*time.Hour || metrics.Sum("watchproxy_issued_token_expiring") != 0 {
		t.Errorf("the token expires at %v, by\n%s", expiry, metrics)
	}

	bed.Check(t, os.Rename(auditLog, auditLog+".1"))
	proxy.WaitLog(`"subject":"audit log"`)
	f.watch(client).Close()
	bed.Contains(t, proxy.WaitLog("watch ended"), `"events":1,"cause":"consumer"`, `"tokenID":"`+id)
	proxy.Client(own).Watch(f.path + "?unknown=1&timeoutSeconds=1")
	bed.Contains(t, proxy.WaitLog(`"cause":"upstream"`), `"source":"forward"`, `"system:authenticated"`)
	forwarded := proxy.Client(own).As(user.Name, "ops").Must(http.MethodGet, f.path+"/first", nil)

	brief := proxy.Client(proxy.Issue("--as-proxy", "--duration=3s"))
	brief.Do(http.MethodGet, "/version", nil)
	bed.WaitFor(t, "expiring tokens", 1, func() float64 { return proxy.Metrics().Sum("watchproxy_issued_token_expiring") })
	unhealthy := printStatus(t, proxy, "--unhealthy")
	bed.Contains(t, unhealthy, "<proxy>")
	lacks(t, unhealthy, id)
	waitCode(t, brief, "/version", http.StatusUnauthorized)
	bed.Contains(t, proxy.WaitLog(`"code":401`), `"tokenID":"`)

	proxy.Stop()
	before, after := string(read(t, auditLog+".1")), string(read(t, auditLog))
	bed.Contains(t, before, `"verb":"list","user":{"username":"`+user.Name+`","groups":["dev","system:authenticated"]}`, `"watchproxy/token-id":"`+id)
	bed.Contains(t, after, `"watchproxy/end":"consumer"`, `"auditID":"`+forwarded.Header.Get("Audit-Id")+`"`,
		`"impersonatedUser":{"username":"`+user.Name+`","groups":["ops","system:authenticated"]}`)
	lacks(t, before+after+proxy.Log(), strings.TrimPrefix(issued.Token, "wpx_"), own.Token, "fieldSelector")
}
