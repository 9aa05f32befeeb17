package cli

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"
)

func newCreateSecretKeyCommand() *cobra.Command {
	var (
		algorithm, output string
		asBase64          bool
	)
	cmd := &cobra.Command{
		Use:     "create-secret-key",
		Short:   "Make a key that both signs and verifies tokens",
		Example: "  geminga tokens create-secret-key --output secret.key",
		Args:    noSecretArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			size, ok := map[string]int{"HS256": 32, "HS384": 48, "HS512": 64}[strings.ToUpper(algorithm)]
			if !ok {
				return fmt.Errorf("--signature-algorithm %.20q is not HS256, HS384 or HS512", algorithm)
			}
			key := make([]byte, size)
			_, _ = rand.Read(key) // It never fails.
			if asBase64 {
				key = base64.StdEncoding.AppendEncode(nil, key)
			}
			if output != "" {
				return writeKeyFile(output, key)
			}
			if streamIsTerminal(cmd.OutOrStdout()) {
				if !asBase64 {
					return errors.New("a key is not text; name a file with --output, or add --base64")
				}
				key = append(key, '\n')
			}
			_, err := cmd.OutOrStdout().Write(key)
			return err
		},
	}
	f := cmd.Flags()
	f.StringVarP(&algorithm, "signature-algorithm", "a", "HS256", "the `ALGORITHM`: HS256, HS384 or HS512")
	f.StringVarP(&output, "output", "o", "", "write the key to this new `FILE` (default: standard output)")
	f.BoolVarP(&asBase64, "base64", "b", false, "write it as base64, for use after \"data:;base64,\"")
	return cmd
}

func newCreateKeyPairCommand() *cobra.Command {
	var algorithm, privatePath, publicPath string
	cmd := &cobra.Command{
		Use:     "create-key-pair",
		Short:   "Make a private key that signs tokens, and a public key that verifies them",
		Example: "  geminga tokens create-key-pair --output-private-key private.key --output-public-key public.key",
		Args:    noSecretArgs,
		RunE: func(*cobra.Command, []string) error {
			if privatePath == "" || publicPath == "" || privatePath == publicPath {
				return errors.New("name two new files with --output-private-key and --output-public-key")
			}
			key, err := generateKeyPair(algorithm)
			if err != nil {
				return err
			}
			private, privateErr := x509.MarshalPKCS8PrivateKey(key)
			public, publicErr := x509.MarshalPKIXPublicKey(key.Public())
			if err := errors.Join(privateErr, publicErr); err != nil {
				return err
			}
			if err := writeKeyFile(privatePath, private); err != nil {
				return err
			}
			if err := writeKeyFile(publicPath, public); err != nil {
				return errors.Join(err, os.Remove(privatePath))
			}
			return nil
		},
	}
	f := cmd.Flags()
	f.StringVarP(&algorithm, "signature-algorithm", "a", "RS256", "the `ALGORITHM`: RS, PS or ES, then 256, 384 or 512")
	f.StringVar(&privatePath, "output-private-key", "", "write the private key to this new `FILE`")
	f.StringVar(&publicPath, "output-public-key", "", "write the public key to this new `FILE`")
	return cmd
}

// generateKeyPair makes keys of the sizes that Pulsar makes.
func generateKeyPair(algorithm string) (crypto.Signer, error) {
	name := strings.ToUpper(algorithm)
	if curve, ok := map[string]elliptic.Curve{"ES256": elliptic.P256(), "ES384": elliptic.P384(), "ES512": elliptic.P521()}[name]; ok {
		return ecdsa.GenerateKey(curve, rand.Reader)
	}
	if bits, ok := map[string]int{"RS256": 2048, "RS384": 3072, "RS512": 4096, "PS256": 2048, "PS384": 3072, "PS512": 4096}[name]; ok {
		return rsa.GenerateKey(rand.Reader, bits)
	}
	return nil, fmt.Errorf("--signature-algorithm %.20q is not RS, PS or ES followed by 256, 384 or 512", algorithm)
}

// writeKeyFile makes a file that only its owner can read, or leaves none.
func writeKeyFile(path string, key []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%q exists, and tokens may depend on it; remove it first, or choose another name", path)
	} else if err != nil {
		return err
	}
	_, err = file.Write(key)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
