package cluster

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/net/http/httpguts"
	"golang.org/x/oauth2"
	"k8s.io/client-go/rest"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

// The keys of an oidc auth-provider that a refresh changes.
const (
	idTokenKey      = "id-token"
	refreshTokenKey = "refresh-token"
)

// oidcSpec is a kubeconfig's `auth-provider: oidc`. client-go's own provider can't be used: it has no time limit,
// and it gives all users of one cluster and client ID the tokens of whichever came first.
type oidcSpec struct {
	config map[string]string
	// persister is nil if new tokens are kept in memory alone.
	persister rest.AuthProviderConfigPersister
}

// sharedPersister is a persister that several clusters use. A refresh token may be good for one use, so they
// take turns, and each first looks whether another has already stored new tokens.
type sharedPersister interface {
	sync.Locker
	Stored() map[string]string
}

func oidcSpecOf(config *rest.Config) (*oidcSpec, error) {
	provider := config.AuthProvider
	if provider.Name != "oidc" {
		return nil, fmt.Errorf("auth-provider %q has been removed from Kubernetes: use an exec plugin", provider.Name)
	}
	for _, key := range []string{"idp-issuer-url", "client-id"} {
		if provider.Config[key] == "" {
			return nil, fmt.Errorf(`auth-provider "oidc" has no %s`, key)
		}
	}
	return &oidcSpec{config: maps.Clone(provider.Config), persister: config.AuthConfigPersister}, nil
}

// oidcLogin hands out an ID token, and refreshes it when it expires. One goroutine uses it at a time.
type oidcLogin struct {
	persister rest.AuthProviderConfigPersister
	// config has the newest tokens. It is replaced, and never changed.
	config map[string]string
	// unsaved holds, and isUnsaved is set, while the kubeconfig lacks the newest tokens.
	unsaved     *diagnosis.Latch
	isUnsaved   bool
	clusterName string
}

func (l *oidcLogin) run(ctx context.Context, _ endpoint, limit time.Duration) (material, time.Time, error) {
	if shared, ok := l.persister.(sharedPersister); ok {
		shared.Lock()
		defer shared.Unlock()
		stored := shared.Stored()
		// With equal ID tokens, the stored refresh token is the newer, unless ours could not be stored.
		order := expiryOf(stored).Compare(expiryOf(l.config))
		if sameLogin(stored, l.config) && (order > 0 || order == 0 && !l.isUnsaved) {
			l.config = stored
		}
	}
	if time.Until(expiryOf(l.config)) <= expiryMargin {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		before := l.config
		err := l.refresh(ctx)
		if !maps.Equal(before, l.config) {
			l.save()
		}
		if err != nil {
			return material{}, time.Time{}, l.problem("can't refresh its ID token: " + err.Error())
		}
	}
	token := l.config[idTokenKey]
	if !httpguts.ValidHeaderFieldValue(token) {
		return material{}, time.Time{}, l.problem("has an ID token that is not one line of text")
	}
	return material{token: token}, expiryOf(l.config), nil
}

// sameLogin reports whether two configs differ in nothing but their tokens.
func sameLogin(a, b map[string]string) bool {
	return maps.Equal(withTokens(a, "", ""), withTokens(b, "", ""))
}

func withTokens(config map[string]string, id, refresh string) map[string]string {
	changed := map[string]string{}
	maps.Copy(changed, config)
	changed[idTokenKey], changed[refreshTokenKey] = id, refresh
	return changed
}

// expiryOf returns the zero time for an ID token that is missing or malformed. The cluster checks the signature.
func expiryOf(config map[string]string) time.Time {
	var claims jwt.RegisteredClaims
	_, _, err := jwt.NewParser().ParseUnverified(config[idTokenKey], &claims)
	if err != nil || claims.ExpiresAt == nil {
		return time.Time{}
	}
	return claims.ExpiresAt.Time
}

// refresh returns no error that quotes the issuer's answer, which may hold a token.
func (l *oidcLogin) refresh(ctx context.Context) error {
	if l.config[refreshTokenKey] == "" {
		return errors.New("there is no refresh-token")
	}
	ca, err := base64.StdEncoding.DecodeString(l.config["idp-certificate-authority-data"])
	if err != nil {
		return fmt.Errorf("idp-certificate-authority-data: %w", err)
	}
	trust, err := rest.TLSConfigFor(&rest.Config{
		TLSClientConfig: rest.TLSClientConfig{CAFile: l.config["idp-certificate-authority"], CAData: ca},
	})
	if err != nil {
		return err
	}
	transport := &http.Transport{TLSClientConfig: trust, Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	client := &http.Client{Transport: transport}
	tokenURL, err := tokenEndpoint(ctx, client, l.config["idp-issuer-url"])
	if err != nil {
		return err
	}
	exchange := oauth2.Config{
		ClientID: l.config["client-id"], ClientSecret: l.config["client-secret"],
		Endpoint: oauth2.Endpoint{TokenURL: tokenURL},
	}
	ctx = context.WithValue(ctx, oauth2.HTTPClient, client)
	issued, err := exchange.TokenSource(ctx, &oauth2.Token{RefreshToken: l.config[refreshTokenKey]}).Token()
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return fmt.Errorf("the issuer answered %d %.40q", refusal.Response.StatusCode, refusal.ErrorCode)
	}
	if err != nil {
		return err
	}
	id, _ := issued.Extra("id_token").(string)
	// The old refresh token may be spent, even if no ID token came with the new one.
	next := withTokens(l.config, id, issued.RefreshToken)
	if expiryOf(next).IsZero() {
		l.config = withTokens(l.config, l.config[idTokenKey], issued.RefreshToken)
		return errors.New("the issuer sent no id_token that expires")
	}
	l.config = next
	return nil
}

func tokenEndpoint(ctx context.Context, client *http.Client, issuer string) (string, error) {
	address := strings.TrimSuffix(issuer, "/") + "/.well-known/openid-configuration"
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return "", err
	}
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	var document struct {
		TokenEndpoint string `json:"token_endpoint"`
	}
	err = json.NewDecoder(io.LimitReader(resp.Body, maxPluginOutput)).Decode(&document)
	if err != nil || document.TokenEndpoint == "" {
		return "", fmt.Errorf("%s answered %d, with no token_endpoint", req.URL.Redacted(), resp.StatusCode)
	}
	return document.TokenEndpoint, nil
}

// save stores the new tokens, as kubectl does: whoever else reads the kubeconfig can't use a spent refresh token.
func (l *oidcLogin) save() {
	if l.persister == nil {
		return
	}
	err := l.persister.Persist(l.config)
	if l.isUnsaved = err != nil; l.isUnsaved {
		l.unsaved.Fail(diagnosis.Of(diagnosis.Attempt{Cluster: l.clusterName}, &diagnosis.Problem{
			Kind:  diagnosis.Kubeconfig,
			Cause: "refreshed OIDC tokens can't be stored, and are in use until a restart: " + err.Error(),
			Cure:  "Let watchproxy write to the kubeconfig and its folder, or use an exec plugin.",
		}))
		return
	}
	l.unsaved.Heal()
}

func (l *oidcLogin) problem(what string) *diagnosis.Problem {
	return &diagnosis.Problem{
		Kind:  diagnosis.Credential,
		Cause: `the auth-provider "oidc" ` + what,
		Cure:  "Check idp-issuer-url, or log in again and put the new tokens in the kubeconfig.",
	}
}
