package harness

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
)

var buildOnce = sync.OnceValues(build)

// Binary returns the path of the geminga binary, building it on first use,
// with the race detector if the test has it. The environment variable
// GEMINGA_TEST_BINARY names one to use instead.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := buildOnce()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func build() (string, error) {
	if path := os.Getenv("GEMINGA_TEST_BINARY"); path != "" {
		_, err := os.Stat(path)
		return path, err
	}
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the module: %w", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(goMod)))
	if err := dependOnSources(root); err != nil {
		return "", err
	}
	// go test removes the directory of the test binary, and ours with it.
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	path := self + ".geminga"
	cmd := exec.Command("go", "build", fmt.Sprintf("-race=%t", raceEnabled()), "-buildvcs=false", "-o", path, "./cmd/geminga")
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build geminga: %w\n%s", err, out)
	}
	return path, nil
}

// dependOnSources lists the server's directories. go test notes what a test
// opens, and would otherwise replay a cached pass after the server changed.
func dependOnSources(root string) error {
	for _, name := range []string{"go.mod", "cmd", "internal"} {
		path := filepath.Join(root, name)
		if err := filepath.WalkDir(path, func(_ string, _ fs.DirEntry, err error) error { return err }); err != nil {
			return fmt.Errorf("list the server's sources: %w", err)
		}
	}
	return nil
}

func raceEnabled() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
