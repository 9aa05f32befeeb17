package kafka

import (
	"fmt"
	"strings"

	"geminga/internal/base/auth"
	"geminga/internal/base/config"
	"geminga/internal/base/name"
)

// login is what a client's token says.
type login struct {
	credentials auth.Credentials
	// actAs is SASL's authorization id, if the token has one.
	actAs string
	// namespace is nil unless the token selects one.
	namespace *name.Namespace
}

// mechanism parses a token. Its errors quote none of it.
type mechanism func(token string) (login, error)

// plainLogin reads RFC 4616. The user is USER or TENANT/NAMESPACE/USER with a
// password, or TENANT/NAMESPACE or "token" with a token. A password that starts with
// "token:" is a token under any name.
func plainLogin(token string) (l login, err error) {
	parts := strings.SplitN(token, "\x00", 4)
	if len(parts) != 3 {
		return l, fmt.Errorf("%w: a PLAIN login has an authorization id, a user and a password", auth.ErrRefused)
	}
	user, password := parts[1], parts[2]
	if parts[0] != user {
		l.actAs = parts[0]
	}
	if tenant, rest, selects := strings.Cut(user, "/"); selects {
		var local string
		local, user, _ = strings.Cut(rest, "/")
		if l.namespace, err = selectedNamespace(tenant + "/" + local); err != nil {
			return l, err
		}
	}
	if bearer, marked := strings.CutPrefix(password, "token:"); marked || user == "" || user == "token" {
		l.credentials = auth.Credentials{Method: auth.MethodToken, Data: config.Secret(bearer)}
	} else {
		l.credentials = auth.Credentials{Method: auth.MethodBasic, Data: config.Secret(user + ":" + password)}
	}
	return l, nil
}

// bearerLogin reads RFC 7628. The extension "namespace" selects one.
func bearerLogin(token string) (l login, err error) {
	header, pairs, _ := strings.Cut(token, "\x01")
	if _, actAs, named := strings.Cut(header, ",a="); named {
		l.actAs = strings.NewReplacer("=2C", ",", "=3D", "=").Replace(strings.TrimSuffix(actAs, ","))
	}
	for pair := range strings.SplitSeq(pairs, "\x01") {
		switch key, value, _ := strings.Cut(pair, "="); key {
		case "auth":
			if scheme, bearer, _ := strings.Cut(value, " "); strings.EqualFold(scheme, "Bearer") {
				l.credentials = auth.Credentials{Method: auth.MethodToken, Data: config.Secret(bearer)}
			}
		case "namespace":
			if l.namespace, err = selectedNamespace(value); err != nil {
				return l, err
			}
		}
	}
	if l.credentials.Method == "" {
		return l, fmt.Errorf("%w: the OAUTHBEARER login has no bearer token", auth.ErrRefused)
	}
	return l, nil
}

func selectedNamespace(text string) (*name.Namespace, error) {
	n, err := name.ParseNamespace(text)
	if err != nil {
		return nil, fmt.Errorf("%w: the login selects a namespace that is not of the form TENANT/NAMESPACE", auth.ErrRefused)
	}
	return &n, nil
}
