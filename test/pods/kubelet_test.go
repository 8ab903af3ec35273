//go:build pods

package pods

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

func TestExecLogsCopyAndPortForwardGoThroughAReplicaEvenAsItDrains(t *testing.T) {
	s := newShell(t, "watchproxy", "watchproxy-target")
	const direct = "kubectl -n watchproxy-target "
	s.run(install(t, "--set shutdown.delaySeconds=1,shutdown.graceSeconds=120"),
		"kubectl create namespace watchproxy-target", direct+"create serviceaccount user",
		direct+"create role user --verb=get,create --resource=pods,pods/exec,pods/log,pods/portforward",
		direct+"create rolebinding user --role=user --serviceaccount=watchproxy-target:user")
	s.await(direct+"get serviceaccounts", "default")
	s.run(direct+"run target --image="+probeImage()+` --overrides='{"spec": {"terminationGracePeriodSeconds": 1}}'`+
		` --command -- sh -c 'echo started; httpd -f -p 8080 -h /tmp'`, direct+"wait --for=condition=Ready --timeout=2m pod/target")
	content := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	s.write("sent", string(content))

	for _, websockets := range []bool{true, false} {
		t.Log("WebSockets:", websockets)
		replica := podsThatAre(s, true)[0]
		address := forward(t, s, inProxy+"port-forward "+replica+" :7443")
		config := bed.Kubeconfig(t, bed.KubeContext{
			Name: "proxy", User: bed.User{Token: s.run(direct + "create token user")},
			Endpoint:      bed.Endpoint{URL: "https://" + address, CA: []byte(s.run(publishedCA))},
			ClusterFields: bed.Map{"tls-server-name": "watchproxy.watchproxy.svc"},
		})
		proxied := fmt.Sprintf("KUBECTL_REMOTE_COMMAND_WEBSOCKETS=%[1]v KUBECTL_PORT_FORWARD_WEBSOCKETS=%[1]v %s--kubeconfig=%s ", websockets, direct, config)

		bed.Contains(t, s.run(proxied+"logs target"), "started")
		name := fmt.Sprint("copy-", websockets)
		s.run(proxied+"cp sent target:/tmp/"+name, proxied+"cp target:/tmp/"+name+" "+name)
		if read(t, filepath.Join(s.dir, name)) != string(content) {
			t.Error("a file came back changed")
		}
		web := bed.NewClient(t, bed.Endpoint{URL: "http://" + forward(t, s, proxied+"port-forward target :8080")}, bed.Anonymous)
		cmd := s.command(context.Background(), proxied+"exec -i target -- sh -c 'cat; exit 7'")
		input, err := cmd.StdinPipe()
		bed.Check(t, err)
		cat := bed.Start(t, cmd)
		fmt.Fprintln(input, "before")
		cat.WaitLog("before")

		s.run(inProxy + "delete pod --wait=false " + replica)
		s.await(inProxy+"logs "+replica, "waiting for execs")
		awaitReplacement := inProxy + "rollout status deployment/watchproxy"
		s.run(awaitReplacement)
		fmt.Fprintln(input, "during")
		cat.WaitLog("during")
		if string(web.Get("/"+name).Body) != string(content) {
			t.Error("the forwarded port gave other bytes")
		}
		if input.Close(); cat.Wait() != 7 {
			t.Errorf("the exec ended with code %d", cat.Wait())
		}
	}
}
