package cli

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
)

const contextVariable = "GEMINGA_CONTEXT"

// obeyContext lets a context fill in what the flags leave out. It is read once,
// so that a long command stays with its cluster when another is chosen.
func obeyContext(cmd *cobra.Command, urlFlag string, url *string, credentials *credentialFlags) {
	var named string
	cmd.Flags().StringVar(&named, "context", "", "take the URL and credentials from this saved `CONTEXT`, or from none ($"+contextVariable+")")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if named == "" && cmd.Flags().Changed("context") {
			return usageErrorf("--context is empty; name a context, or %s", noContext)
		}
		name, saved, err := chosenContext(named)
		if err != nil || name == noContext {
			return err
		}
		own := saved.AdminURL
		if urlFlag == "url" {
			own = cmp.Or(saved.URL, saved.AdminURL) // Pulsar's clients look topics up over HTTP too.
		}
		switch given := cmd.Flags().Changed(urlFlag); {
		case !given && own == "":
			// The default would be another cluster.
			return usageErrorf("context %s has no admin-url; add one with geminga context set %[1]s --admin-url URL", name)
		case !given:
			*url = own
		case !saved.has(*url):
			if named != "" {
				notef(cmd, "Context %s is not used, since --%s is not one of its URLs.", name, urlFlag)
			}
			return nil
		}
		credentials.saved = saved
		return nil
	}
}

func (c savedContext) has(url string) bool {
	url = strings.TrimRight(url, "/")
	return url != "" && (url == strings.TrimRight(c.URL, "/") || url == strings.TrimRight(c.AdminURL, "/"))
}

// chosenContext returns noContext if none applies.
func chosenContext(named string) (name string, saved savedContext, err error) {
	if cmp.Or(named, os.Getenv(contextVariable)) == noContext {
		return noContext, saved, nil
	}
	file, err := readContexts()
	if err != nil {
		return "", saved, err
	}
	if name = cmp.Or(named, file.inUse()); name == noContext {
		return name, saved, nil
	}
	if saved, err = file.find(name); err != nil {
		// A script must not take this for the server's word that something is gone.
		return "", saved, withExit(exitUsage, err)
	}
	if err := saved.check(); err != nil {
		return "", saved, fmt.Errorf("context %s in %s: %w", name, file.path, err)
	}
	return name, saved, nil
}

// inUse names the context of a command that has no --context.
func (f *contextFile) inUse() string {
	return cmp.Or(os.Getenv(contextVariable), f.Current, noContext)
}
