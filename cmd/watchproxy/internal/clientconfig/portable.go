package clientconfig

import (
	"errors"
	"fmt"
	"os"
	"strings"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// portableUser returns the one credential that kubectl would send for a user, with no reference to a file of this
// host. Argo CD and Flux choose differently among several, and both ignore impersonation: to leave that out would
// hand them the rights of the credential itself. What a Secret can't say is an error that names the field.
func portableUser(user clientcmdapi.AuthInfo) (clientcmdapi.AuthInfo, error) {
	portable := clientcmdapi.AuthInfo{Extensions: user.Extensions}
	var err error
	switch {
	case impersonation(user) != "":
		err = fmt.Errorf("it impersonates (%s), and a Secret would act with the credential's own rights",
			impersonation(user))
	case user.ClientCertificate != "" || len(user.ClientCertificateData) > 0:
		portable.ClientCertificateData, portable.ClientKeyData = user.ClientCertificateData, user.ClientKeyData
		err = errors.Join(
			clientcmdapi.FlattenContent(&user.ClientCertificate, &portable.ClientCertificateData, ""),
			clientcmdapi.FlattenContent(&user.ClientKey, &portable.ClientKeyData, ""))
	case user.Token != "" || user.TokenFile != "":
		portable.Token, err = currentToken(user)
	case user.Username != "":
		portable.Username, portable.Password = user.Username, user.Password
	case user.AuthProvider != nil:
		err = errors.New("it uses an auth-provider, which can't run from a Secret")
	case user.Exec != nil && user.Exec.InteractiveMode == clientcmdapi.AlwaysExecInteractiveMode:
		err = errors.New("its exec plugin has interactiveMode Always, and a controller has no terminal")
	default:
		portable.Exec = user.Exec
	}
	return portable, err
}

// impersonation lists the fields by which a user impersonates. It is empty if there are none.
func impersonation(user clientcmdapi.AuthInfo) string {
	var fields []string
	if user.Impersonate != "" {
		fields = append(fields, fmt.Sprintf("as: %q", user.Impersonate))
	}
	if user.ImpersonateUID != "" {
		fields = append(fields, "as-uid")
	}
	if len(user.ImpersonateGroups) > 0 {
		fields = append(fields, "as-groups")
	}
	if len(user.ImpersonateUserExtra) > 0 {
		fields = append(fields, "as-user-extra")
	}
	return strings.Join(fields, ", ")
}

// currentToken follows kubectl: the file wins, and the token beside it stands in while the file is unusable.
func currentToken(user clientcmdapi.AuthInfo) (string, error) {
	if user.TokenFile == "" {
		return user.Token, nil
	}
	content, err := os.ReadFile(user.TokenFile)
	token := strings.TrimSpace(strings.TrimPrefix(string(content), "\ufeff"))
	switch {
	case token != "":
		return token, nil
	case user.Token != "":
		return user.Token, nil
	case err != nil:
		return "", err
	}
	return "", fmt.Errorf("its token file %s is empty", user.TokenFile)
}
