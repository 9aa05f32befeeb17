// Geminga is a message broker that Apache Pulsar clients use unchanged.
package main

import (
	"os"

	"geminga/internal/app/cli"
)

func main() { os.Exit(cli.Main()) }
