package gemingatest

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"

	"geminga/internal/app/node"
	"geminga/internal/base/config"
)

const (
	// childVariable is set in the environment of a node's process.
	childVariable = "GEMINGATEST_NODE"
	// verdictFile is the descriptor of the first of exec.Cmd's ExtraFiles.
	verdictFile = 3
)

// orders come to a child on standard input, where no other process can read its secrets.
type orders struct {
	Name, Dir string
	Settings  []string
}

// verdict is a child's answer.
type verdict struct{ Failure string }

// A child never reaches main, so it runs no test, and TestMain needs no hook.
func init() {
	if os.Getenv(childVariable) != "" {
		fmt.Fprintf(os.Stderr, "gemingatest: %s=%s: %v\n", childVariable, os.Getenv(childVariable), runChild())
		os.Exit(1)
	}
}

// runChild returns only if the node fails.
func runChild() error {
	var o orders
	if err := json.NewDecoder(os.Stdin).Decode(&o); err != nil {
		return fmt.Errorf("no orders came (%w); only gemingatest itself should set this variable", err)
	}
	go func() {
		// The system closes the parent's end however the parent dies.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	n, err := o.start()
	var v verdict
	if err != nil {
		v.Failure = err.Error()
	}
	_ = json.NewEncoder(os.NewFile(verdictFile, "verdict")).Encode(v) // It fails only if the parent has gone.
	if err != nil {
		return err
	}
	<-n.life.Done()
	return context.Cause(n.life)
}

func (o orders) start() (running, error) {
	const roles = node.Broker | node.Bookie
	settings, err := loadSettings(config.Server, roles, o.Settings)
	if err != nil {
		return running{}, err
	}
	return startNode(node.Options{Cluster: &node.ClusterOptions{Roles: roles, Name: o.Name}, DataDir: o.Dir, Settings: settings}, os.Stderr)
}
