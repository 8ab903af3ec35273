package identity

import (
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// claims are what a token says of itself.
type claims struct {
	jwt.RegisteredClaims
	// Kubernetes is in a bound service account token. An old one from a Secret has an issuer of its own instead.
	Kubernetes *struct{} `json:"kubernetes.io"`
}

// claims returns nothing unless the credential is a bearer JWT. The cluster ignores any other Authorization header.
func (c *Consumer) claims() claims {
	var parsed claims
	bearer, isBearer := strings.CutPrefix(c.authorization, "Bearer ")
	if _, _, err := jwt.NewParser().ParseUnverified(bearer, &parsed); err != nil || !isBearer {
		return claims{}
	}
	return parsed
}

func (c claims) isServiceAccount() bool {
	fromKubernetes := c.Kubernetes != nil || c.Issuer == "kubernetes/serviceaccount"
	return fromKubernetes && strings.HasPrefix(c.Subject, "system:serviceaccount:")
}

// ServiceAccount is the one that the consumer's token says it is of, or "". Nobody has checked that.
func (c *Consumer) ServiceAccount() string {
	if claims := c.claims(); claims.isServiceAccount() {
		return claims.Subject
	}
	return ""
}

// Expires is when the consumer's token says that it does, or zero.
func (c *Consumer) Expires() time.Time {
	if at := c.claims().ExpiresAt; at != nil {
		return at.Time
	}
	return time.Time{}
}
