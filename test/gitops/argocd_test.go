package gitops

import (
	"fmt"
	"net"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
)

const (
	argoNamespace = "argocd"
	inCluster     = "in-cluster"
	argoVersion   = "argoproj.io/v1alpha1"
	// argoTarget is the namespace that Argo CD deploys to, and its folder of the repository.
	argoTarget        = "by-argocd"
	refreshAnnotation = "argocd.argoproj.io/refresh"
)

// argoCD is the application and ApplicationSet controllers, with a repo server and a Redis.
// One ApplicationSet makes an Application of each cluster Secret.
type argoCD struct {
	*hub
	applications      string
	redis, repoServer string
	controller        *bed.Process
	// env is added to that of the next controller.
	env []string
}

func startArgoCD(h *hub) *argoCD {
	a := &argoCD{hub: h, redis: bed.FreeAddress(h.t), repoServer: bed.FreeAddress(h.t)}
	h.admin.CreateNamespace(argoNamespace)
	a.applications = h.define(argoVersion, "Application", "applications", argoNamespace, false)
	projects := h.define(argoVersion, "AppProject", "appprojects", argoNamespace, false)
	sets := h.define(argoVersion, "ApplicationSet", "applicationsets", argoNamespace, true)
	own := func(name string) bed.Map {
		return bed.Map{"name": name, "labels": bed.Map{"app.kubernetes.io/part-of": "argocd"}}
	}
	settings := bed.Map{"cluster.inClusterEnabled": fmt.Sprint(h.hasOwnCluster)}
	h.admin.Create(bed.ConfigMaps(argoNamespace), bed.Map{"metadata": own("argocd-cm"), "data": settings})
	key := bed.Map{"server.secretkey": bed.UniqueName("key")}
	h.admin.Create(bed.Secrets(argoNamespace), bed.Map{"metadata": own("argocd-secret"), "stringData": key})
	h.admin.Create(projects, object(argoVersion, "AppProject", "default", bed.Map{
		"sourceRepos": []string{"*"}, "destinations": []bed.Map{{"server": "*", "namespace": "*"}},
	}))
	h.admin.Create(sets, object(argoVersion, "ApplicationSet", "fleet", a.applicationSet()))

	bed.Start(h.t, h.command(bed.Tool(h.t, assets.Redis), "--bind", "127.0.0.1", "--port", port(a.redis), "--save", "")).
		WaitLog("Ready to accept connections")
	a.start("repo-server", "--address=127.0.0.1", "--port="+port(a.repoServer), "--disable-tls", "--redis="+a.redis,
		"--metrics-address=127.0.0.1", "--metrics-port="+port(bed.FreeAddress(h.t))).WaitLog("listening on")
	a.start("applicationset-controller", "--namespace="+argoNamespace,
		"--argocd-repo-server="+a.repoServer, "--repo-server-plaintext",
		"--metrics-addr=0", "--probe-addr=0", "--webhook-addr="+bed.FreeAddress(h.t))
	a.startController()
	return a
}

func port(address string) string {
	_, port, _ := net.SplitHostPort(address)
	return port
}

// applicationSet depends on each Secret's labels, and names its Applications after the cluster's URL.
// If attaching changed either, they would be deleted and made again.
func (a *argoCD) applicationSet() bed.Map {
	return bed.Map{
		"goTemplate": true,
		"generators": []bed.Map{{"clusters": bed.Map{"selector": bed.Map{"matchLabels": bed.Map{"fleet": "test"}}}}},
		"template": bed.Map{
			"metadata": bed.Map{
				"name": `{{.name}}-{{.server | sha256sum | trunc 8}}`, "labels": bed.Map{"cluster": "{{.name}}"},
			},
			"spec": bed.Map{
				"project": "default",
				"source": bed.Map{
					"repoURL": "file://" + a.repository, "targetRevision": "main", "path": argoTarget + "/{{.name}}",
				},
				"destination": bed.Map{"server": "{{.server}}", "namespace": argoTarget},
				"syncPolicy":  bed.Map{"automated": bed.Map{"selfHeal": true, "prune": true}},
			},
		},
	}
}

func (a *argoCD) start(program string, args ...string) *bed.Process {
	cmd := a.command(bed.Tool(a.t, assets.ArgoCD), append(args, "--logformat=text")...)
	cmd.Env = append(cmd.Env, "ARGOCD_BINARY_NAME=argocd-"+program, "ARGOCD_GPG_ENABLED=false")
	cmd.Env = append(cmd.Env, "ARGOCD_FAKE_IN_CLUSTER=true") // there is no pod, so its own cluster is in KUBECONFIG
	if program == "application-controller" {
		cmd.Env = append(cmd.Env, a.env...)
	}
	for _, name := range []string{"ARGOCD_PLUGINSOCKFILEPATH", "ARGOCD_TLS_DATA_PATH", "ARGOCD_SSH_DATA_PATH"} {
		cmd.Env = append(cmd.Env, name+"="+cmd.Dir)
	}
	return bed.Start(a.t, cmd)
}

// startController starts one that never compares by its timer, so only a watch can tell it of drift.
func (a *argoCD) startController() {
	a.controller = a.start("application-controller", "--namespace="+argoNamespace, "--redis="+a.redis,
		"--repo-server="+a.repoServer, "--repo-server-plaintext", "--commit-server="+bed.FreeAddress(a.t),
		"--metrics-port="+port(bed.FreeAddress(a.t)), "--app-resync=86400", "--self-heal-backoff-cap-seconds=2")
}

func (a *argoCD) restartController(env []string) {
	a.controller.Kill()
	a.env = env
	a.startController()
}

func argoSecret(t bed.T, name string, endpoint bed.Endpoint, user bed.User) bed.Map {
	config := bed.ArgoConfig(endpoint, user)
	config["tlsClientConfig"].(bed.Map)["serverName"] = endpoint.ServerName
	secret := bed.ArgoSecret(t, name, endpoint.URL, config)
	secret["metadata"].(bed.Map)["labels"].(bed.Map)["fleet"] = "test"
	return secret
}

func (a *argoCD) addCluster(name string, endpoint bed.Endpoint, user bed.User) {
	a.admin.Create(bed.Secrets(argoNamespace), argoSecret(a.t, name, endpoint, user))
}

// addOwnCluster deploys to the hub, which has no Secret.
func (a *argoCD) addOwnCluster() {
	app := object(argoVersion, "Application", inCluster, bed.Map{
		"project":     "default",
		"source":      bed.Map{"repoURL": "file://" + a.repository, "targetRevision": "main", "path": argoTarget + "/" + inCluster},
		"destination": bed.Map{"server": "https://kubernetes.default.svc", "namespace": argoTarget},
		"syncPolicy":  bed.Map{"automated": bed.Map{"selfHeal": true, "prune": true}},
	})
	a.admin.Create(a.applications, app.With(bed.Map{"metadata": bed.Map{"name": inCluster, "labels": bed.Map{"cluster": inCluster}}}))
}

type application struct {
	Metadata bed.Meta
	// Operation is set while a sync is owed.
	Operation *struct{}
	Status    struct {
		Sync           struct{ Status, Revision string }
		Conditions     []struct{ Type, Message string }
		OperationState struct{ Phase, Message string }
	}
}

func (a *argoCD) application(cluster string) (app application, err error) {
	items := a.admin.List(a.applications + "?labelSelector=cluster%3D" + cluster).Items
	if len(items) != 1 {
		return app, fmt.Errorf("%s has %d Applications", cluster, len(items))
	}
	items[0].Decode(a.t, &app)
	return app, nil
}

// refresh has a cluster's Application compared again, and waits until that has led to what check wants.
func (a *argoCD) refresh(cluster string, check func(application) bool) {
	a.t.Helper()
	asked := false
	wait(a.t, func() error {
		app, err := a.application(cluster)
		switch {
		case err != nil:
			return err
		case app.Metadata.Annotations[refreshAnnotation] != "" || app.Operation != nil:
		case asked && check(app):
			return nil
		case !asked || app.Status.Sync.Status == "Unknown":
			a.admin.Patch(a.applications+"/"+app.Metadata.Name, annotation(refreshAnnotation, "normal"))
			asked = true
		}
		return fmt.Errorf("the Application of %s is at %+v", cluster, app.Status)
	})
}

// sync waits until a cluster has a commit.
func (a *argoCD) sync(cluster, commit string) {
	a.t.Helper()
	a.refresh(cluster, func(app application) bool {
		return app.Status.Sync.Status == "Synced" && app.Status.Sync.Revision == commit
	})
}
