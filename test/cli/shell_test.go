package cli

import "strings"

// exits expects a status, and an error that ends standard error and contains want.
func (c *command) exits(status int, want string) *command {
	c.t.Helper()
	err := c.cmd.Wait()
	_, message, _ := strings.Cut(c.stderr.String(), "geminga: ")
	if c.cmd.ProcessState.ExitCode() != status || strings.Count(message, "\n") != 1 || !strings.Contains(message, want) {
		c.t.Fatalf("%v: got %v and %q; want status %d and a line with %q", c.cmd.Args[1:], err, &c.stderr, status, want)
	}
	return c
}
