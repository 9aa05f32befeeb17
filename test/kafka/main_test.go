// Package kafka tests the geminga binary from outside, as Kafka's clients meet it.
package kafka

import (
	"fmt"
	"os"
	"testing"

	"geminga/test/harness"
)

// shared serves every test that needs no settings or restarts of its own.
var shared = harness.NewShared()

func TestMain(m *testing.M) {
	code := m.Run()
	if err := shared.Close(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}
