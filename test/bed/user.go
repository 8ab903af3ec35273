package bed

import (
	"bytes"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"strings"
)

// User is a credential: a token, a client certificate, or neither.
type User struct {
	Name  string
	Token string
	KeyPair
}

const (
	// tokenPrefix lets a leaked token be found in a log.
	tokenPrefix = "bedtoken-"
	// spareUsers is how many NewUser can hand out; a token file is read only at the start.
	spareUsers = 6000
)

// tokenSecret keeps the machine's other users out of a running demo.
var tokenSecret = strings.ToLower(rand.Text())

// The users that every cluster of this process has.
var (
	// Admin is in system:masters.
	Admin = staticUser("admin")
	// Reader may list and watch everything, and do nothing else. It is the proxy's own credential.
	Reader = staticUser("proxy")
	// Stranger has a token that no cluster knows.
	Stranger = staticUser("stranger")
	// Anonymous has no credential.
	Anonymous = User{}
)

func staticUser(name string) User {
	return User{Name: name, Token: tokenPrefix + name + "-" + tokenSecret}
}

func spareUser(n int32) User { return staticUser(fmt.Sprint("user-", n)) }

func tokenFile() []byte {
	var file bytes.Buffer
	fmt.Fprintf(&file, "%s,%s,%[2]s,system:masters\n", Admin.Token, Admin.Name)
	fmt.Fprintf(&file, "%s,%s,%[2]s\n", Reader.Token, Reader.Name)
	for n := range int32(spareUsers) {
		user := spareUser(n + 1)
		fmt.Fprintf(&file, "%s,%s,%[2]s\n", user.Token, user.Name)
	}
	return file.Bytes()
}

// NewUser returns a user with a token and no rights, whom no other test has.
func (c *Cluster) NewUser() User {
	c.t.Helper()
	n := c.usersTaken.Add(1)
	if n > spareUsers {
		c.t.Fatalf("all %d users of this cluster are taken", spareUsers)
	}
	return spareUser(n)
}

// NewCertificateUser returns a user with a client certificate. It passes a TCP relay, but not an HTTP one.
func (c *Cluster) NewCertificateUser(name string, groups ...string) User {
	c.t.Helper()
	return User{Name: name, KeyPair: c.ClientCA.Issue(c.t, x509.Certificate{
		Subject:     pkix.Name{CommonName: name, Organization: groups},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})}
}

// NewServiceAccount creates a ServiceAccount and returns it with a token.
// Deleting the account kills the token, once the API server's ten-second cache of it has lapsed.
func (c *Client) NewServiceAccount(namespace, name string) User {
	c.t.Helper()
	c.Create(Collection("v1", "serviceaccounts", namespace), Map{"metadata": Map{"name": name}})
	return c.NewToken(namespace, name)
}

// NewToken returns a service account with one more token.
func (c *Client) NewToken(namespace, name string) User {
	c.t.Helper()
	path := Collection("v1", "serviceaccounts", namespace)
	var request struct{ Status struct{ Token string } }
	c.Create(path+"/"+name+"/token", Map{"spec": Map{"expirationSeconds": 86400}}).Decode(c.t, &request)
	return User{Name: "system:serviceaccount:" + namespace + ":" + name, Token: request.Status.Token}
}
