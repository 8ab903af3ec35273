package core_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

func TestAnIssuedTokenHasItsUsersRightsAndNoMore(t *testing.T) {
	f := newFixture(t)
	root := f.NewCertificateUser("root", "system:masters")
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{
		Args: []string{"--all-contexts", "--default-cluster=test"},
		Kubeconfig: bed.Kubeconfig(t,
			bed.KubeContext{Name: "test", Endpoint: f.Endpoint, User: root},
			bed.KubeContext{Name: "narrow", Endpoint: f.Endpoint, User: root, UserFields: bed.Map{"as": "nobody"}}),
	})
	user, _ := f.userWith(bed.Read("configmaps"))
	team := bed.UniqueName("team")
	f.admin.GrantGroup(team, f.namespace, bed.Allow("secrets", "create"))
	issued := proxy.Issue("--as="+user.Name, "--as-group="+team)
	client, elsewhere := proxy.Client(issued), bed.ConfigMaps(f.admin.NewNamespace())+"?"+anyVersion

	f.watchFrom("cache", proxy.Client(bed.Admin), elsewhere)
	f.deliver(f.configMaps, f.watchFrom("cache", client, f.configMaps+"?"+anyVersion))
	client.Create(f.secrets, named("by-the-group"))
	for _, refused := range []*bed.Response{
		get(client, elsewhere),
		tryWatch(t, client, elsewhere).Response,
		get(client, f.secrets),
		get(client, f.secrets+"/by-the-group"),
		client.Do(http.MethodPost, f.configMaps, named("a")),
		get(client.Over(bed.HTTP1).With("Connection", "Impersonate-User, Impersonate-Group"), f.secrets),
	} {
		isStatus(t, refused, http.StatusForbidden, user.Name)
	}
	for _, header := range []string{"Impersonate-User", "Impersonate-Group", "Impersonate-Uid", "Impersonate-Extra-Scopes"} {
		isStatus(t, get(client.With(header, "system:masters"), f.secrets), http.StatusForbidden, "no nested impersonation")
	}
	isStatus(t, get(bed.NewClient(t, proxy.Cluster("narrow"), issued), f.configMaps), http.StatusUnauthorized, `not issued for cluster "narrow"`)

	asProxy := proxy.Client(proxy.Issue("--as-proxy"))
	asProxy.Get(f.secrets)
	isStatus(t, get(asProxy.As("guest"), f.secrets), http.StatusForbidden, "guest")
	narrow := bed.NewClient(t, proxy.Cluster("narrow"), proxy.Issue("--as-proxy", "--context=narrow"))
	isStatus(t, get(narrow, f.configMaps), http.StatusForbidden, "nobody")
	isStatus(t, get(narrow.As("admin", "system:masters"), f.configMaps), http.StatusForbidden, "no nested impersonation")
}

func TestAnIssuedTokenNeverGoesUpstream(t *testing.T) {
	f := newFixture(t)
	link := f.relay()
	proxy := bed.StartProxy(t, link.Endpoint)
	valid, expired := proxy.Issue("--as-proxy").Token, proxy.Issue("--as-proxy", "--duration=1s")
	bed.WaitFor(t, "the token is refused", true, func() bool {
		response, err := proxy.Client(expired).Try(http.MethodGet, f.configMaps, nil) // one that is under way as the token expires is cut
		return err == nil && response.Code == http.StatusUnauthorized
	})
	isStatus(t, get(proxy.Client(expired), f.configMaps), http.StatusUnauthorized, "expired")
	forged := valid[:strings.LastIndexByte(valid, '.')] + expired.Token[strings.LastIndexByte(expired.Token, '.'):]
	isStatus(t, get(proxy.Client(bed.User{Token: forged}), f.configMaps), http.StatusUnauthorized, "not signed")

	anonymous, admin := proxy.Client(bed.Anonymous), proxy.Client(bed.Admin)
	var wrappings []string
	for _, token := range []string{valid, expired.Token, forged} {
		basic, inProtocol := base64.StdEncoding.EncodeToString([]byte("me:"+token)), base64.RawURLEncoding.EncodeToString([]byte(token))
		wrappings = append(wrappings, token, basic, inProtocol)
		clients := []*bed.Client{
			anonymous.With("Authorization", "Basic "+basic),
			anonymous.With("Authorization", "Bearer "+bed.Admin.Token, "Bearer "+token),
			anonymous.With("Sec-WebSocket-Protocol", "base64url.bearer.authorization.k8s.io."+inProtocol+", v5.channel.k8s.io"),
			admin.With("Sec-WebSocket-Protocol", "v5.channel.k8s.io", "base64url.bearer.authorization.k8s.io."+inProtocol),
		}
		for _, format := range []string{"%s", "Bearer %s", "bearer\t%s", "Bearer Bearer %s", "Bearer%s", `Bearer "%s"`, "Token token=%s", "Bearer x,%s"} {
			clients = append(clients, anonymous.With("Authorization", fmt.Sprintf(format, token)))
		}
		for _, client := range clients {
			get(client, f.secrets)
		}
	}
	if link.Count(relay.Resource("secrets").And(relay.Token(bed.Reader.Token))) == 0 {
		t.Error("the valid token was never accepted")
	}
	for _, request := range link.Requests(relay.Any) {
		for _, wrapping := range wrappings {
			if strings.Contains(fmt.Sprint(request.Header), wrapping) {
				t.Errorf("an issued token went upstream, in %.60q", request.Header["Authorization"])
			}
		}
	}
}

func TestADeniedTokenLosesWhatItHasOpenHoweverThatIsServed(t *testing.T) {
	f := newFixture(t)
	denyList := bed.WriteFile(t, "denied", nil)
	proxy := f.proxyAs(bed.Admin, f.Endpoint, "--token-deny-list-file="+denyList, "--reload-interval=100ms")
	leaked := proxy.Issue("--as-proxy")
	client, kept := proxy.Client(leaked), proxy.Client(proxy.Issue("--as-proxy"))
	const forwarded = "?pretty=false"
	lost := []*bed.Watch{
		f.watchFrom("cache", client, f.configMaps+"?"+anyVersion), f.watchFrom("dedicated", client, f.secrets), f.watchFrom("forward", client, f.configMaps+forwarded),
	}
	survivor := f.watchFrom("forward", kept, f.configMaps+forwarded)
	pod, _ := f.startPod()
	logs, err := client.Open(t.Context(), http.MethodGet, pod+"/log?follow=true", nil)
	bed.Check(t, err)
	defer logs.Body.Close()

	claims, err := base64.RawURLEncoding.DecodeString(strings.Split(leaked.Token, ".")[1])
	bed.Check(t, err)
	var id struct{ JTI string }
	bed.Check(t, json.Unmarshal(claims, &id))
	bed.Check(t, os.WriteFile(denyList, []byte(id.JTI), 0o600))
	for _, watch := range lost {
		if events, err := watch.Rest(); err != nil || len(events) > 0 {
			t.Errorf("the %s watch ended with %v, after %v", watch.Source(), err, events)
		}
	}
	waitEnd(t, logs.Body)
	f.deliver(f.configMaps, survivor)
}
