package parity_test

import (
	"encoding/base64"

	"github.com/watchproxy/watchproxy/test/bed"
)

// names are those of the objects that come and go.
var names = []string{"a", "b", "c"}

// markName is the object of each kind that every watch selects. It is changed at the end of a round.
const markName = "mark"

// kind is a collection that consumers watch.
type kind struct {
	resource, path string
	// fieldSelector picks the mark, at least.
	fieldSelector string
	// body makes the members of an object beside its metadata.
	body   func(value string) bed.Map
	exists map[string]bool
}

// newKinds returns one that is shared, one that is not, a custom resource, and Events, which get no bookmarks.
func newKinds(admin *bed.Client, namespace string) []*kind {
	crd := admin.CreateCRD(bed.CRD{})
	data := func(value string) bed.Map {
		return bed.Map{"data": bed.Map{"value": base64.StdEncoding.EncodeToString([]byte(value))}}
	}
	custom := func(value string) bed.Map { return crd.Object("", value) }
	event := func(value string) bed.Map {
		about := bed.Map{"apiVersion": "v1", "kind": "ConfigMap", "namespace": namespace, "name": markName}
		return bed.Map{"message": value, "reason": "Tested", "type": "Normal", "involvedObject": about}
	}
	core := func(resource string) string { return bed.Collection("v1", resource, namespace) }
	const byName = "metadata.name%3D" + markName
	return []*kind{
		{"configmaps", core("configmaps"), byName, data, map[string]bool{}},
		{crd.Plural + "." + crd.Group, crd.Path(namespace), byName, custom, map[string]bool{}},
		{"secrets", core("secrets"), "type%3DOpaque", data, map[string]bool{}},
		{"events", core("events"), "reason%3DTested", event, map[string]bool{}},
	}
}

func (k *kind) put(admin *bed.Client, name, picked, value string) {
	object := k.body(value).With(bed.Map{"metadata": bed.Map{
		"name": name, "labels": bed.Map{"picked": picked}, "annotations": bed.Map{"value": value},
	}})
	if k.exists[name] {
		admin.Patch(k.path+"/"+name, object)
	} else {
		admin.Create(k.path, object)
	}
	k.exists[name] = true
}

func (r *run) write() { r.writeTo(r.kinds) }

// writeTo creates, changes and deletes objects, and moves them in and out of the label selector.
func (r *run) writeTo(kinds []*kind) {
	for _, k := range kinds {
		for range 6 {
			name := pick(r.rand, names)
			if k.exists[name] && r.rand.IntN(3) == 0 {
				r.admin.Delete(k.path + "/" + name)
				delete(k.exists, name)
			} else {
				k.put(r.admin, name, pick(r.rand, []string{"yes", "no"}), bed.UniqueName("value"))
			}
		}
	}
}

// mark returns a value that each watch gets after all that has been written so far.
func (r *run) mark() string {
	value := bed.UniqueName("mark")
	for _, k := range r.kinds {
		k.put(r.admin, markName, "yes", value)
	}
	return value
}

// user is one identity on both sides. It has no rules if it needs none.
type user struct {
	name            string
	direct, proxied *bed.Client
	subject         bed.User
	rules           []bed.Rule
	binding         bed.Binding
}

func (u *user) grant(admin *bed.Client, namespace string) {
	u.binding = admin.Grant(u.subject, namespace, u.rules[0], u.rules[1:]...)
}

func (r *run) newUsers() []*user {
	with := func(name string, credential bed.User, verbs ...string) *user {
		u := &user{name: name, direct: r.cluster.Client(credential), proxied: r.proxy.Client(credential), subject: credential}
		for _, k := range r.kinds {
			if len(verbs) > 0 {
				u.rules = append(u.rules, bed.Allow(k.resource, verbs...))
			}
		}
		return u
	}
	alice := with("an impersonated user", bed.Admin, "get", "list", "watch")
	alice.direct, alice.proxied, alice.subject = alice.direct.As("alice"), alice.proxied.As("alice"), bed.User{Name: "alice"}
	users := []*user{
		with("the administrator", bed.Admin), alice,
		with("a service account", r.admin.NewServiceAccount(r.namespace, "reader"), "get", "list", "watch"),
		with("a user that may only watch", r.cluster.NewUser(), "watch"),
	}
	for _, u := range users[1:] {
		u.grant(r.admin, r.namespace)
	}
	return users
}
