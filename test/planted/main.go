// Command planted proves the simulation's checks. It plants each of a list of
// bugs in scratch copies of the source files, builds the simulation with those,
// and fails unless some seed finds the bug. The checkout is not changed.
//
//	go run ./test/planted [-seeds 1-2000] [-only TEXT]
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

func main() {
	seeds := flag.String("seeds", "1-2000", "the seeds that each bug gets")
	only := flag.String("only", "", "plant only the bugs whose names contain this")
	flag.Parse()
	if err := run(*seeds, *only); err != nil {
		fmt.Fprintln(os.Stderr, "planted:", err)
		os.Exit(1)
	}
}

func run(seeds, only string) error {
	root, err := moduleRoot()
	if err != nil {
		return err
	}
	var planted, caught int
	for _, b := range bugs {
		if !strings.Contains(b.name, only) {
			continue
		}
		planted++
		finding, err := b.hunt(root, seeds)
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", b.name, err)
		case finding == "":
			fmt.Printf("MISSED  %s\n", b.name)
		default:
			caught++
			fmt.Printf("caught  %s: %s\n", b.name, finding)
		}
	}
	if planted == 0 {
		return fmt.Errorf("no bug's name contains %q", only)
	}
	if fmt.Printf("%d of %d caught\n", caught, planted); caught < planted {
		return errors.New("the simulation missed a bug")
	}
	return nil
}

func moduleRoot() (string, error) {
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		return "", fmt.Errorf("run this inside the checkout: %w", err)
	}
	return strings.TrimSpace(string(out)), nil
}

// apply returns the changed files' contents, by path.
func (b bug) apply(root string) (map[string]string, error) {
	changed := map[string]string{}
	for _, e := range b.edits {
		path := filepath.Join(root, "internal", e.file)
		if changed[path] == "" {
			source, err := os.ReadFile(path)
			if err != nil {
				return nil, err
			}
			changed[path] = string(source)
		}
		if n := strings.Count(changed[path], e.old); n != 1 {
			return nil, fmt.Errorf("%s has %q %d times, not once; bring the edit up to date", e.file, e.old, n)
		}
		changed[path] = strings.Replace(changed[path], e.old, e.new, 1)
	}
	return changed, nil
}

// build compiles the simulation with the bug, in a scratch directory.
func (b bug) build(root, scratch string) (binary string, _ error) {
	changed, err := b.apply(root)
	if err != nil {
		return "", err
	}
	overlay := map[string]string{}
	for path, source := range changed {
		overlay[path] = filepath.Join(scratch, fmt.Sprint(len(overlay), ".go"))
		err = errors.Join(err, os.WriteFile(overlay[path], []byte(source), 0o600))
	}
	index, binary := filepath.Join(scratch, "overlay.json"), filepath.Join(scratch, "sim.test")
	encoded, encodeErr := json.Marshal(map[string]any{"Replace": overlay})
	if err := errors.Join(err, encodeErr, os.WriteFile(index, encoded, 0o600)); err != nil {
		return "", err
	}
	compile := exec.Command("go", "test", "-c", "-vet=off", "-ldflags=-w", "-overlay", index, "-o", binary, "./test/sim")
	compile.Dir = root
	if out, err := compile.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	return binary, nil
}

// violation matches the report of a run that the checks failed. A panic or a hang
// would prove nothing about them.
var violation = regexp.MustCompile(`seed (\d+) failed\n\s*(\w+) \(\d+\):\n\s*(.*)`)

// hunt returns the first finding, or "" if there is none.
func (b bug) hunt(root, seeds string) (finding string, _ error) {
	out, err := b.simulate(root, seeds)
	found := violation.FindSubmatch(out)
	if found == nil {
		if err != nil {
			return "", fmt.Errorf("no violation was found: %w\n%s", err, out)
		}
		return "", nil
	}
	if out, err := (bug{}).simulate(root, string(found[1])); err != nil {
		return "", fmt.Errorf("seed %s fails without the bug too: %w\n%s", found[1], err, out)
	}
	return fmt.Sprintf("seed %s, %s: %.160s", found[1], found[2], found[3]), nil
}

func (b bug) simulate(root, seeds string) (output []byte, _ error) {
	scratch, err := os.MkdirTemp("", "geminga-planted-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	binary, err := b.build(root, scratch)
	if err != nil {
		return nil, err
	}
	simulation := exec.Command(binary, "-test.run=^TestSeeds$", "-seeds="+seeds, "-failures=1",
		fmt.Sprint("-kafka=", strings.HasPrefix(b.name, kafkaPrefix)), fmt.Sprint("-tier=", strings.HasPrefix(b.name, tierPrefix)))
	simulation.Env = append(os.Environ(), "TMPDIR="+scratch)
	return simulation.CombinedOutput()
}
