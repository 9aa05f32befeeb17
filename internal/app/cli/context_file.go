package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"geminga/internal/app/pulsarclient"
	"geminga/internal/base/config"
	"geminga/internal/base/sleep"
	"geminga/internal/base/vfs"
)

const (
	// noContext stands in for a context's name, and means that none applies.
	noContext = "none"
	// contextLockWait is how long one change of the file waits for others.
	contextLockWait = 10 * time.Second
)

var (
	contextNamePattern = regexp.MustCompile(`^[\pL\pN][-._\pL\pN]{0,62}$`)
	yamlLine           = regexp.MustCompile(`line \d+`)
)

// A savedContext says where a cluster is, and how to be admitted to it. Its
// keys are the names of flags.
type savedContext struct {
	URL       string `yaml:"url,omitempty" json:"url,omitempty"`
	AdminURL  string `yaml:"admin-url,omitempty" json:"adminUrl,omitempty"`
	Token     string `yaml:"token,omitempty" json:"token,omitempty"`
	TokenFile string `yaml:"token-file,omitempty" json:"tokenFile,omitempty"`
	User      string `yaml:"user,omitempty" json:"user,omitempty"`
	CA        string `yaml:"tls-ca,omitempty" json:"tlsCa,omitempty"`
	Cert      string `yaml:"tls-cert,omitempty" json:"tlsCert,omitempty"`
	Key       string `yaml:"tls-key,omitempty" json:"tlsKey,omitempty"`
}

type contextField struct {
	flag   string
	value  *string
	isPath bool
}

func (c *savedContext) fields() []contextField {
	return []contextField{
		{"url", &c.URL, false}, {"admin-url", &c.AdminURL, false},
		{"token", &c.Token, false}, {"token-file", &c.TokenFile, true}, {"user", &c.User, false},
		{"tls-ca", &c.CA, true}, {"tls-cert", &c.Cert, true}, {"tls-key", &c.Key, true},
	}
}

// check reads no file, and quotes no value: a slip may have put a secret in any.
func (c savedContext) check() error {
	switch admin, err := url.Parse(c.AdminURL); {
	case c.URL+c.AdminURL == "":
		return errors.New("it needs a url, an admin-url or both")
	case c.URL != "" && !pulsarclient.IsServiceURL(c.URL):
		return errors.New("its url is not of the form pulsar://HOST:PORT")
	case c.AdminURL != "" && (err != nil || !isAdminURL(admin) || admin.User != nil):
		return errors.New("its admin-url is not of the form http://HOST:PORT")
	case c.Token != "" && c.TokenFile+c.User != "", c.TokenFile != "" && c.User != "":
		return errors.New("it may have only one of token, token-file and user")
	case c.Key != "" && c.Cert == "":
		return errors.New("its tls-key needs a tls-cert")
	case c.CA+c.Cert != "" && !pulsarclient.UsesTLS(c.URL) && !pulsarclient.UsesTLS(c.AdminURL):
		return errors.New("its TLS files need a URL that starts with https:// or pulsar+ssl://")
	}
	for _, field := range c.fields() {
		if field.isPath && *field.value != "" && !filepath.IsAbs(*field.value) {
			return fmt.Errorf("its %s must be a path that starts with /", field.flag)
		}
	}
	return nil
}

// contextFile is all of a user's contexts.
type contextFile struct {
	Current  string                  `yaml:"current,omitempty"`
	Contexts map[string]savedContext `yaml:"contexts"`

	path string
}

func contextFilePath() (string, error) {
	dir, err := os.UserConfigDir()
	return filepath.Join(dir, "geminga", "contexts.yaml"), err
}

// readContexts finds none for a user with no home, or none that it may enter,
// as is common in containers and services.
func readContexts() (contextFile, error) {
	path, err := contextFilePath()
	if err == nil {
		_, err = os.Lstat(path)
	}
	file := contextFile{path: path}
	if err != nil {
		return file, nil
	}
	data, err := config.ReadFile(path)
	if err == nil {
		err = file.parse(data)
	}
	if err != nil {
		return file, fmt.Errorf("cannot read the contexts in %s: %w; correct the file, or pass it by with --context %s", path, err, noContext)
	}
	return file, nil
}

func (f *contextFile) parse(data []byte) error {
	decoder := yaml.NewDecoder(strings.NewReader(strings.Join(config.Lines(data), "\n")))
	decoder.KnownFields(true)
	if err := decoder.Decode(f); err != nil && !errors.Is(err, io.EOF) {
		// The library's message quotes the text, which may be a secret.
		place := "it"
		if line := yamlLine.FindString(err.Error()); line != "" {
			place = line + ", or one near it,"
		}
		return fmt.Errorf("%s is not YAML, or has a key that is unknown, repeated or wrongly indented", place)
	}
	var more any
	if err := decoder.Decode(&more); more != nil || err != nil && !errors.Is(err, io.EOF) {
		return errors.New("it holds more than one YAML document")
	}
	for _, name := range f.names() {
		if err := checkContextName(name); err != nil {
			return err
		}
	}
	return nil
}

func checkContextName(name string) error {
	if !contextNamePattern.MatchString(name) || name == noContext {
		return fmt.Errorf("a context's name is up to 63 letters, digits and -._, and is not %q", noContext)
	}
	return nil
}

func (f *contextFile) names() []string { return slices.Sorted(maps.Keys(f.Contexts)) }

func (f *contextFile) find(name string) (savedContext, error) {
	saved, ok := f.Contexts[name]
	if !ok {
		return saved, withExit(exitNotFound, fmt.Errorf("there is no context %.63q; see geminga context list", name))
	}
	return saved, nil
}

// changeContexts holds a lock, so that changes made at once all count.
func changeContexts(ctx context.Context, change func(*contextFile) error) error {
	path, err := contextFilePath()
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o700)
	}
	if err != nil {
		return fmt.Errorf("there is no place for contexts: %w", err)
	}
	lock, err := awaitLock(ctx, filepath.Dir(path))
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	file, err := readContexts()
	if err != nil {
		return err
	}
	if err := change(&file); err != nil {
		return err
	}
	// A link into a repository of dotfiles stays one.
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	err = replaceFile(path, func(w *os.File) error {
		encoder := yaml.NewEncoder(w)
		encoder.SetIndent(2)
		return errors.Join(w.Chmod(0o600), encoder.Encode(file), encoder.Close())
	})
	if err != nil {
		return fmt.Errorf("cannot save the contexts in %s: %w", path, err)
	}
	return nil
}

func awaitLock(ctx context.Context, dir string) (io.Closer, error) {
	ctx, cancel := context.WithTimeout(ctx, contextLockWait)
	defer cancel()
	for {
		lock, err := vfs.OS{}.Lock(dir)
		if !errors.Is(err, vfs.ErrLocked) {
			return lock, err
		}
		if !sleep.For(ctx, 10*time.Millisecond) {
			return nil, withExit(exitConflict, fmt.Errorf("another command is changing the contexts in %s; try again", dir))
		}
	}
}
