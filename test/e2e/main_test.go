// Package e2e tests the geminga binary from outside, as its users meet it.
//
// Tests use stock clients wherever those can express the case, and raw frames
// elsewhere. With GEMINGA_TEST_LONG=1 the scaled-down ones run at full size.
package e2e

import (
	"fmt"
	"os"
	"testing"

	"geminga/test/harness"
)

// shared serves every test that needs no settings or restarts of its own.
var shared = harness.NewShared(harness.Set("activeConsumerFailoverDelayTimeMillis", "100"))

func TestMain(m *testing.M) {
	code := m.Run()
	if err := shared.Close(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// scaled picks a size for the usual run or for the long one.
func scaled(usual, long int) int {
	if os.Getenv("GEMINGA_TEST_LONG") == "1" {
		return long
	}
	return usual
}
