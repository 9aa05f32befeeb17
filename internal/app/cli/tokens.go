package cli

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/base/auth"
	"geminga/internal/base/config"
)

const (
	keyForms      = "a path, file:///PATH or data:;base64,TEXT"
	maxTokenBytes = 1 << 20
)

func newTokensCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tokens",
		Short: "Make keys and tokens for authentication",
		Long:  "Make keys and tokens for authentication. They are interchangeable with those of \"pulsar tokens\".",
		Example: `  geminga tokens create-secret-key --output secret.key
  geminga tokens create --secret-key secret.key --subject admin --expiry-time 30d > admin.token
  geminga standalone --set authenticationEnabled=true --set authenticationProviders=token --set tokenSecretKey=secret.key
  geminga produce greetings hello --token-file admin.token`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newCreateSecretKeyCommand(), newCreateKeyPairCommand(), newCreateTokenCommand(), newShowTokenCommand(), newValidateTokenCommand())
	return cmd
}

// noSecretArgs is cobra.NoArgs that does not repeat the argument, which may be a key.
func noSecretArgs(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("this command takes only flags, and no -sk or -pk; see %s --help", cmd.CommandPath())
	}
	return nil
}

// keyFlags name a secret key, or one half of a pair.
type keyFlags struct {
	secret, half string
	halfFlag     string
	readHalf     func(config.Secret) (any, error)
}

func (k *keyFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&k.secret, "secret-key", "", "the secret `KEY`: "+keyForms)
	cmd.Flags().StringVar(&k.half, k.halfFlag, "", "or this `KEY` of a pair, in the same forms")
}

func (k *keyFlags) read() (key any, err error) {
	flag := "secret-key"
	switch {
	case (k.secret == "") == (k.half == ""):
		return nil, fmt.Errorf("give either --secret-key or --%s", k.halfFlag)
	case k.secret != "":
		key, err = auth.ReadSecretKey(config.Secret(k.secret))
	default:
		flag = k.halfFlag
		key, err = k.readHalf(config.Secret(k.half))
	}
	if err != nil {
		return nil, fmt.Errorf("--%s: %w", flag, err)
	}
	return key, nil
}

func newCreateTokenCommand() *cobra.Command {
	var subject, expiry, algorithm, audience string
	keys := keyFlags{halfFlag: "private-key", readHalf: auth.ReadPrivateKey}
	cmd := &cobra.Command{
		Use:     "create",
		Short:   "Print a new token for a role",
		Example: "  geminga tokens create --secret-key secret.key --subject admin --expiry-time 30d > admin.token",
		Args:    noSecretArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if subject == "" {
				return errors.New("name the token's role with --subject")
			}
			claims := jwt.MapClaims{"sub": subject}
			if audience != "" {
				claims["aud"] = audience
			}
			if cmd.Flags().Changed("expiry-time") {
				life, err := parseLifetime(expiry)
				if err != nil {
					return err
				}
				claims["exp"] = time.Now().Unix() + life
			}
			key, err := keys.read()
			if err != nil {
				return err
			}
			token, err := signToken(claims, key, algorithm)
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), token)
			}
			return err
		},
	}
	keys.add(cmd)
	f := cmd.Flags()
	f.StringVarP(&subject, "subject", "s", "", "the `ROLE` that the token proves")
	f.StringVarP(&expiry, "expiry-time", "e", "", "how long it lasts, as a `TIME` such as 90s, 15m, 12h, 30d, 2w or 1y (default: for ever)")
	f.StringVarP(&algorithm, "signature-algorithm", "a", "", "the `ALGORITHM`, such as PS256 (default: the usual one for the key)")
	f.StringVar(&audience, "audience", "", "the `AUDIENCE`, for a server with tokenAudience")
	return cmd
}

func signToken(claims jwt.Claims, key any, algorithm string) (string, error) {
	fitting := auth.Algorithms(key)
	if algorithm == "" {
		algorithm = fitting[0]
	} else if algorithm = strings.ToUpper(algorithm); !slices.Contains(fitting, algorithm) {
		return "", fmt.Errorf("this key signs with %s, not %.20q", strings.Join(fitting, " or "), algorithm)
	}
	return jwt.NewWithClaims(jwt.GetSigningMethod(algorithm), claims).SignedString(key)
}

var (
	lifetimePattern = regexp.MustCompile(`^([1-9]\d{0,8})([smhdwy]?)$`)
	lifetimeUnits   = map[string]int64{"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}
)

// parseLifetime reads Pulsar's relative times, and returns seconds.
func parseLifetime(text string) (int64, error) {
	if parts := lifetimePattern.FindStringSubmatch(strings.ToLower(text)); parts != nil {
		n, _ := strconv.ParseInt(parts[1], 10, 64) // The pattern bounds it.
		if n *= lifetimeUnits[parts[2]]; n <= 1000*lifetimeUnits["y"] {
			return n, nil
		}
	}
	return 0, fmt.Errorf("--expiry-time %.40q is not a time from 1s to 1000y; write a whole number and one of s, m, h, d, w and y", text)
}

// tokenSource is where show and validate find their token.
type tokenSource struct {
	file  string
	stdin bool
}

func (s *tokenSource) add(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&s.file, "token-file", "f", "", "read the token from this `FILE` (default: the argument, $GEMINGA_TOKEN or $TOKEN)")
	cmd.Flags().BoolVarP(&s.stdin, "stdin", "i", false, "read the token from standard input")
}

func (s *tokenSource) read(cmd *cobra.Command, args []string) (string, error) {
	switch {
	case len(args) > 0:
		return cleanToken([]byte(args[0]))
	case s.file != "":
		return readTokenFile(s.file)
	case s.stdin:
		data, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), maxTokenBytes))
		if err != nil {
			return "", err
		}
		return cleanToken(data)
	}
	for _, variable := range []string{"GEMINGA_TOKEN", "TOKEN"} {
		if token := os.Getenv(variable); token != "" {
			return cleanToken([]byte(token))
		}
	}
	return "", errors.New("give a token as the argument, or with --token-file, --stdin or GEMINGA_TOKEN")
}

func newShowTokenCommand() *cobra.Command {
	var source tokenSource
	cmd := &cobra.Command{
		Use:     "show [TOKEN]",
		Short:   "Print a token's header and claims, without checking it",
		Example: "  geminga tokens show --token-file admin.token",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			token, err := source.read(cmd, args)
			if err != nil {
				return err
			}
			header, claims, err := openToken(token)
			if err == nil {
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\n---\n%s\n", header, claims)
			}
			return err
		},
	}
	source.add(cmd)
	return cmd
}

// openToken returns a token's two documents, each as one line that is safe for a terminal.
func openToken(token string) (header, claims string, err error) {
	parts := strings.Split(token, ".")
	for i := range 2 {
		var line bytes.Buffer
		document, err := base64.RawURLEncoding.DecodeString(parts[i])
		if len(parts) != 3 || err != nil || json.Compact(&line, document) != nil {
			return "", "", errors.New("the token is not a JWT")
		}
		parts[i] = termtext.Printable(line.String())
	}
	return parts[0], parts[1], nil
}

func newValidateTokenCommand() *cobra.Command {
	var source tokenSource
	keys := keyFlags{halfFlag: "public-key", readHalf: auth.ReadPublicKey}
	cmd := &cobra.Command{
		Use:     "validate [TOKEN]",
		Short:   "Check a token's signature and times, and print its claims",
		Example: "  geminga tokens validate --token-file admin.token --secret-key secret.key",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			key, err := keys.read()
			if err != nil {
				return err
			}
			token, err := source.read(cmd, args)
			if err != nil {
				return err
			}
			if _, err := auth.Verify(token, key, 0); err != nil {
				return err
			}
			_, claims, err := openToken(token)
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), claims)
			}
			return err
		},
	}
	source.add(cmd)
	keys.add(cmd)
	cmd.Flags().StringP("signature-algorithm", "a", "", "taken for Pulsar's sake; the key says which algorithms fit")
	_ = cmd.Flags().MarkHidden("signature-algorithm") // It fails only for a flag that does not exist.
	return cmd
}
