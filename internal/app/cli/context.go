package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/base/auth"
)

const hiddenSecret = "(hidden)"

func newContextCommand() *cobra.Command {
	cmd := newGroupCommand("context", "Save clusters' URLs and credentials under names, and choose one",
		newContextSetCommand(), newContextUseCommand(), newContextListCommand(), newContextShowCommand(), newContextDeleteCommand())
	cmd.Long = `A context is a cluster's URLs and credentials, saved under a name. A command uses the one
that --context names, or else $GEMINGA_CONTEXT, or else "geminga context use".

Flags override variables, and variables the context. Its credentials go only to its own URLs.`
	cmd.Example = `  geminga context set prod --url pulsar+ssl://prod:6651 --admin-url https://prod:8443 --token-file prod.token
  geminga context use prod
  geminga brokers list --context staging`
	return cmd
}

func newContextSetCommand() *cobra.Command {
	var given savedContext
	cmd := &cobra.Command{
		Use:   "set CONTEXT",
		Short: "Create a context, or change it",
		Long:  "Create a context, or change what the flags name and keep the rest. An empty value removes one.\nFiles are not copied: the context holds their paths.",
		Example: `  geminga context set local --url pulsar://127.0.0.1:6650 --admin-url http://127.0.0.1:8080
  geminga context set prod --admin-url https://prod:8443 --tls-ca ca.pem --token - < admin.token
  geminga context set prod --token ""`,
		Args: needsOne("context"),
		RunE: func(cmd *cobra.Command, args []string) error { return setContext(cmd, args[0], given) },
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&given.URL, "url", "", "service `URL`, for produce, consume and perf (default: the admin URL)")
	f.StringVar(&given.AdminURL, "admin-url", "", "`URL` of the HTTP port of any broker")
	f.StringVar(&given.Token, "token", "", "save this `JWT`; - reads it from standard input, which other users cannot see")
	f.StringVar(&given.TokenFile, "token-file", "", "authenticate with the token in this `FILE`")
	f.StringVar(&given.User, "user", "", "authenticate as `NAME[:PASSWORD]`; $GEMINGA_PASSWORD gives a password that is not saved")
	f.StringVar(&given.CA, "tls-ca", "", "trust the authorities in this PEM `FILE`, instead of the system's")
	f.StringVar(&given.Cert, "tls-cert", "", "show the client certificate in this PEM `FILE`")
	f.StringVar(&given.Key, "tls-key", "", "PEM `FILE` with that certificate's private key")
	return cmd
}

func setContext(cmd *cobra.Command, name string, given savedContext) error {
	if err := checkContextName(name); err != nil {
		return withExit(exitUsage, err)
	}
	if err := given.prepare(cmd.InOrStdin()); err != nil {
		return withExit(exitUsage, err)
	}
	var inUse string
	err := changeContexts(cmd.Context(), func(file *contextFile) error {
		saved := file.Contexts[name]
		if given.Token+given.TokenFile+given.User != "" {
			saved.Token, saved.TokenFile, saved.User = "", "", ""
		}
		for i, field := range saved.fields() {
			if cmd.Flags().Changed(field.flag) {
				*field.value = *given.fields()[i].value
			}
		}
		err := saved.check()
		if err == nil && given.Cert+given.Key != "" {
			_, err = readKeyPair(saved.Cert, saved.Key)
		}
		if err != nil {
			return usageErrorf("context %s is not saved: %w", name, err)
		}
		if file.Contexts == nil {
			file.Contexts = map[string]savedContext{}
		}
		file.Contexts[name], inUse = saved, file.inUse()
		return nil
	})
	switch {
	case err != nil:
		return err
	case inUse == name:
		return printLine(cmd, "Saved context %s, which is in use.", name)
	}
	return printLine(cmd, "Saved context %s. Choose it with --context %[1]s, or with: geminga context use %[1]s", name)
}

// prepare finds mistakes now that would otherwise fail every later command,
// and frees paths of the working directory.
func (c *savedContext) prepare(stdin io.Reader) (err error) {
	token := []byte(c.Token)
	if c.Token == "-" {
		if token, err = io.ReadAll(io.LimitReader(stdin, maxTokenBytes+1)); err != nil {
			return fmt.Errorf("read the token: %w", err)
		}
	}
	if len(token) > maxTokenBytes {
		return fmt.Errorf("the token is over %d KiB, which no token is", maxTokenBytes>>10)
	}
	if c.Token != "" {
		if c.Token, err = cleanToken(token); err != nil {
			return err
		}
	}
	if c.TokenFile != "" {
		if _, err := readTokenFile(c.TokenFile); err != nil {
			return err
		}
	}
	if c.CA != "" {
		if _, err := auth.ReadAuthorities(c.CA); err != nil {
			return fmt.Errorf("--tls-ca: %w", err)
		}
	}
	for _, field := range c.fields() {
		if field.isPath && *field.value != "" {
			if *field.value, err = filepath.Abs(*field.value); err != nil {
				return err
			}
		}
	}
	return nil
}

func newContextUseCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "use CONTEXT",
		Short:   "Choose the context of commands that name none",
		Example: "  geminga context use prod\n  geminga context use none",
		Args:    needsOne("context"),
		RunE: func(cmd *cobra.Command, args []string) error {
			name := args[0]
			err := changeContexts(cmd.Context(), func(file *contextFile) (err error) {
				if file.Current = ""; name != noContext {
					file.Current = name
					_, err = file.find(name)
				}
				return err
			})
			if err != nil {
				return err
			}
			if variable := os.Getenv(contextVariable); variable != "" && variable != name {
				notef(cmd, "In this shell, %s=%s overrides the choice.", contextVariable, termtext.Printable(variable))
			}
			if name == noContext {
				return printLine(cmd, "Commands now use no context.")
			}
			return printLine(cmd, "Commands now use context %s.", name)
		},
	}
}

// shownContext is a context without its secrets.
type shownContext struct {
	Name  string `json:"name"`
	InUse bool   `json:"inUse"`
	savedContext
}

func (f *contextFile) show(name string) shownContext {
	c := f.Contexts[name]
	if c.Token != "" {
		c.Token = hiddenSecret
	}
	if user, _, hasPassword := strings.Cut(c.User, ":"); hasPassword {
		c.User = user + ":" + hiddenSecret
	}
	// An editor may have put a password in a URL, or a secret in place of its path.
	for _, field := range c.fields() {
		isURL := strings.HasSuffix(field.flag, "url")
		if isURL && strings.ContainsAny(*field.value, "@?") || field.isPath && *field.value != "" && !filepath.IsAbs(*field.value) {
			*field.value = hiddenSecret
		}
	}
	return shownContext{name, name == f.inUse(), c}
}

func (c savedContext) proof() string {
	switch {
	case c.Token+c.TokenFile != "":
		return "token"
	case c.User != "":
		return "password"
	case c.Cert != "":
		return "certificate"
	}
	return ""
}

func newContextListCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "list", Short: "List the contexts, and mark the one in use", Example: "  geminga context list", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			file, err := readContexts()
			if err != nil {
				return err
			}
			if _, err := file.find(file.inUse()); err != nil && file.inUse() != noContext {
				notef(cmd, "Context %.63q is chosen, but does not exist.", file.inUse())
			}
			all := []shownContext{}
			rows := [][]string{{"NAME", "IN-USE", "URL", "ADMIN-URL", "CREDENTIALS"}}
			for _, name := range file.names() {
				c, mark := file.show(name), ""
				if c.InUse {
					mark = "yes"
				}
				all, rows = append(all, c), append(rows, []string{name, mark, c.URL, c.AdminURL, c.proof()})
			}
			if asJSON {
				return termtext.WriteJSON(cmd.OutOrStdout(), all)
			}
			if len(all) == 0 {
				notef(cmd, "There are no contexts; geminga context set saves one.")
				return nil
			}
			return termtext.WriteTable(cmd.OutOrStdout(), rows)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func newContextShowCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "show [CONTEXT]",
		Short:   "Show a context, or the one in use, without its secrets",
		Example: "  geminga context show\n  geminga context show prod --json",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			file, err := readContexts()
			if err != nil {
				return err
			}
			name := cmp.Or(strings.Join(args, ""), file.inUse())
			if name == noContext {
				return withExit(exitNotFound, fmt.Errorf("no context is in use; name one, or see %s list", cmd.Parent().CommandPath()))
			}
			saved, err := file.find(name)
			if err != nil {
				return err
			}
			if err := saved.check(); err != nil {
				notef(cmd, "Context %s cannot be used: %v.", name, err)
			}
			shown := file.show(name)
			if asJSON {
				return termtext.WriteJSON(cmd.OutOrStdout(), shown)
			}
			rows := [][]string{{"name", name}}
			for _, field := range shown.fields() {
				if *field.value != "" {
					rows = append(rows, []string{field.flag, *field.value})
				}
			}
			return termtext.WriteTable(cmd.OutOrStdout(), append(rows, []string{"saved in", file.path}))
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func newContextDeleteCommand() *cobra.Command {
	return &cobra.Command{
		Use: "delete CONTEXT", Short: "Forget a context", Example: "  geminga context delete staging", Args: needsOne("context"),
		RunE: func(cmd *cobra.Command, args []string) error {
			name, consequence := args[0], ""
			err := changeContexts(cmd.Context(), func(file *contextFile) error {
				_, err := file.find(name)
				delete(file.Contexts, name)
				if file.Current == name {
					file.Current, consequence = "", " Commands now use no context."
				}
				return err
			})
			if err != nil {
				return err
			}
			return printLine(cmd, "Deleted context %s.%s", name, consequence)
		},
	}
}
