package attach

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"github.com/watchproxy/watchproxy/internal/cabundle"
	"github.com/watchproxy/watchproxy/internal/clustersecret"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/tls"
)

// authority is a namespace's CA, and the Secret that it was read from. That has no version if it is yet to be created.
type authority struct {
	*clustersecret.Authority
	secret clustersecret.Secret
}

// findAuthority returns nil if there is none.
func findAuthority(all []clustersecret.Secret) (*authority, error) {
	i := slices.IndexFunc(all, func(s clustersecret.Secret) bool { return s.Name == clustersecret.AuthorityName })
	if i < 0 {
		return nil, nil
	}
	parsed, err := clustersecret.ParseAuthority(&all[i])
	return &authority{parsed, all[i]}, err
}

func newAuthority(namespace string) (*authority, error) {
	pem, err := tls.GenerateNamedAuthority(cabundle.AuthorityName)
	a := &authority{Authority: &clustersecret.Authority{PEM: pem, Choices: map[string]clustersecret.Choice{}}}
	a.secret.Namespace, a.secret.Name = namespace, clustersecret.AuthorityName
	return a, err
}

func (a *authority) isNew() bool { return a.secret.ResourceVersion == "" }

func (a *authority) certificate() ([]byte, error) {
	parsed, err := tls.ParseAuthority(a.PEM)
	if err != nil {
		return nil, fmt.Errorf("the CA in %s can't be used: %w; delete that Secret, and attach again", &a.secret, err)
	}
	return parsed.CertificatePEM(), nil
}

// choose records a command. One for all the clusters also holds for those that are yet to come.
func (a *authority) choose(f Fleet, outcomes []Outcome, isAttach bool) {
	choice, isMade := a.Choices[f.Format.Command]
	if !isMade && !isAttach {
		return
	}
	isForAll := len(f.Clusters) == 0
	if isForAll {
		choice = clustersecret.Choice{All: isAttach}
	}
	if choice.Secrets == nil {
		choice.Secrets = map[string]bool{}
	}
	for _, o := range outcomes {
		if !isForAll || !isAttach {
			choice.Secrets[o.Secret.Name] = isAttach
		}
	}
	a.Choices[f.Format.Command] = choice
}

func (a *authority) save(ctx context.Context, client kube.Client) error {
	var err error
	switch data := a.Data(); {
	case a.isNew():
		body, _ := json.Marshal(a.next()) // it has only strings and bytes
		err = write(client, kube.NewPost(ctx, clustersecret.Path(a.secret.Namespace), body))
	case !reflect.DeepEqual(data, a.secret.Data):
		err = patch(ctx, client, &a.secret, data)
	}
	if err != nil {
		return fmt.Errorf("can't write %s, which has the proxy's CA and says what is attached: %w", &a.secret, err)
	}
	return nil
}

// next is the Secret as save leaves it.
func (a *authority) next() *clustersecret.Secret {
	s := a.secret
	s.Data = a.Data()
	return &s
}
