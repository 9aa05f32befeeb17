package cli

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"geminga/internal/app/pulsarclient"
	"geminga/internal/base/auth"
	"geminga/internal/base/config"
)

// tokenPattern is RFC 6750's. Other servers than ours may take tokens that are not JWTs.
var tokenPattern = regexp.MustCompile(`^[-._~+/A-Za-z0-9]+=*$`)

// credentialFlags are those of every command that calls a server.
type credentialFlags struct {
	token, tokenFile, user string
	ca, cert, key          string

	// saved is set only if the server is the context's own.
	saved savedContext
}

// add gives the flags no default from the environment, which --help would print.
func (f *credentialFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.token, "token", "", "authenticate with this `JWT`; other users can see a command line, so prefer $GEMINGA_TOKEN or a file")
	flags.StringVar(&f.tokenFile, "token-file", "", "authenticate with the token in this `FILE`, which is read again when it expires ($GEMINGA_TOKEN_FILE)")
	flags.StringVar(&f.user, "user", "", "authenticate as `NAME[:PASSWORD]` ($GEMINGA_USER, $GEMINGA_PASSWORD)")
	flags.StringVar(&f.ca, "tls-ca", "", "trust the authorities in this PEM `FILE`, instead of the system's ($GEMINGA_TLS_CA)")
	flags.StringVar(&f.cert, "tls-cert", "", "show the client certificate in this PEM `FILE` ($GEMINGA_TLS_CERT)")
	flags.StringVar(&f.key, "tls-key", "", "PEM `FILE` with that certificate's private key ($GEMINGA_TLS_KEY)")
}

// load reads the credentials for a server. The environment counts only where no
// flag says who is calling, so that it cannot act in a flag's stead, and the
// context likewise only where neither does.
func (f credentialFlags) load(url string) (c pulsarclient.Credentials, err error) {
	if f.token+f.tokenFile+f.user+f.cert == "" {
		f.token, f.tokenFile, f.user = os.Getenv("GEMINGA_TOKEN"), os.Getenv("GEMINGA_TOKEN_FILE"), os.Getenv("GEMINGA_USER")
		certified := pulsarclient.UsesTLS(url) && os.Getenv("GEMINGA_TLS_CERT") != ""
		if f.token+f.tokenFile+f.user == "" && !certified {
			f.token, f.tokenFile, f.user = f.saved.Token, f.saved.TokenFile, f.saved.User
		}
	}
	switch {
	case f.token != "" && f.tokenFile+f.user != "", f.tokenFile != "" && f.user != "":
		return c, errors.New("give only one of --token, --token-file and --user, or of their variables")
	case f.token != "":
		c.Token = func() (string, error) { return cleanToken([]byte(f.token)) }
	case f.tokenFile != "":
		c.Token = func() (string, error) { return readTokenFile(f.tokenFile) }
	case f.user != "":
		user, password, _ := strings.Cut(f.user, ":")
		if c.User, c.Password = user, config.Secret(cmp.Or(password, os.Getenv("GEMINGA_PASSWORD"))); c.User == "" || c.Password == "" {
			return c, errors.New("--user needs a name and a password; write NAME:PASSWORD, or set GEMINGA_PASSWORD")
		}
	}
	if c.Token != nil {
		if _, err := c.Token(); err != nil {
			return c, err
		}
	}
	if pulsarclient.UsesTLS(url) {
		c.TLS, err = f.loadTLS()
	} else if f.ca+f.cert+f.key != "" {
		err = errors.New("--tls-ca, --tls-cert and --tls-key need a URL that starts with https:// or pulsar+ssl://")
	}
	return c, err
}

func (f credentialFlags) loadTLS() (settings *tls.Config, err error) {
	settings = &tls.Config{}
	if ca := cmp.Or(f.ca, os.Getenv("GEMINGA_TLS_CA"), f.saved.CA); ca != "" {
		if settings.RootCAs, err = auth.ReadAuthorities(ca); err != nil {
			return nil, fmt.Errorf("--tls-ca: %w", err)
		}
	}
	if f.cert+f.key == "" {
		f.cert, f.key = os.Getenv("GEMINGA_TLS_CERT"), os.Getenv("GEMINGA_TLS_KEY")
	}
	if f.cert+f.key == "" {
		f.cert, f.key = f.saved.Cert, f.saved.Key
	}
	if f.cert+f.key == "" {
		return settings, nil
	}
	pair, err := readKeyPair(f.cert, f.key)
	if err != nil {
		return nil, err
	}
	settings.Certificates = []tls.Certificate{pair}
	return settings, nil
}

// readKeyPair looks for the key in the certificate's file, if it has none of its own.
func readKeyPair(cert, key string) (pair tls.Certificate, err error) {
	var texts [2][]byte
	for i, file := range [][2]string{{"--tls-cert", cert}, {"--tls-key", cmp.Or(key, cert)}} {
		data, err := config.ReadFile(file[1])
		if err != nil {
			return pair, fmt.Errorf("cannot read the file of %s: %w", file[0], err)
		}
		texts[i] = []byte(strings.Join(config.Lines(data), "\n"))
	}
	if pair, err = tls.X509KeyPair(texts[0], texts[1]); err != nil {
		return pair, fmt.Errorf("--tls-cert and --tls-key are not a certificate and its key: %w", err)
	}
	return pair, nil
}

// readTokenFile does not name the file, since a slip may have put the token in its place.
func readTokenFile(path string) (string, error) {
	data, err := config.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("cannot read the token's file: %w", err)
	}
	return cleanToken(data)
}

// cleanToken takes a token as it is saved, or copied from a header or from
// Pulsar's authParams. A terminal or a mail may have wrapped it.
func cleanToken(data []byte) (string, error) {
	var token string
	for _, line := range config.Lines(data) {
		if line = strings.TrimSpace(line); strings.HasPrefix(line, "#") {
			continue
		}
		if token != "" && line != "" && strings.Count(token+line, ".") > 2 {
			return "", errors.New("there is more than one token; keep one")
		}
		token += line
	}
	token = strings.TrimPrefix(strings.TrimPrefix(strings.Trim(token, `"'`), "token:"), "Bearer ")
	if !tokenPattern.MatchString(token) {
		return "", errors.New("the token is empty, or has characters that no token has; geminga tokens create makes one")
	}
	return token, nil
}
