package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
)

// minJava is the first long-term release that knows every flag we pass.
const minJava = 25

var javaVersionPattern = regexp.MustCompile(`version "(\d+)`)

// findJava returns the first java that is new enough: of JAVA_HOME, of PATH,
// or in the directories where systems keep their JDKs.
func findJava(ctx context.Context) (string, error) {
	candidates := []string{"java"}
	if home := os.Getenv("JAVA_HOME"); home != "" {
		candidates = []string{filepath.Join(home, "bin", "java"), "java"}
	}
	for _, pattern := range []string{"/usr/lib/jvm/*/bin/java", "/Library/Java/JavaVirtualMachines/*/Contents/Home/bin/java"} {
		matches, err := filepath.Glob(pattern)
		if err != nil {
			return "", err
		}
		candidates = append(candidates, matches...)
	}
	for _, java := range candidates {
		out, err := exec.CommandContext(ctx, java, "-version").CombinedOutput()
		if match := javaVersionPattern.FindSubmatch(out); err == nil && match != nil {
			if major, err := strconv.Atoi(string(match[1])); err == nil && major >= minJava {
				return java, nil
			}
		}
	}
	return "", fmt.Errorf("found no Java %d or newer; install one and set JAVA_HOME, or pass --targets geminga", minJava)
}

// fetchJars returns a cached directory of the jars that pom depends on.
func fetchJars(ctx context.Context, name string, pom []byte) (string, error) {
	cache, err := cacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, name)
	if cached, err := os.ReadFile(filepath.Join(dir, "pom.xml")); err == nil && bytes.Equal(cached, pom) {
		return filepath.Join(dir, "lib"), nil
	}

	// The directory gets its name only when complete, so an interrupted download is not trusted.
	logf("downloading %s with Maven, once, into %s", name, dir)
	partial, err := os.MkdirTemp(cache, name+"-partial-")
	if err != nil {
		return "", err
	}
	defer removeAll(partial)
	if err := os.WriteFile(filepath.Join(partial, "pom.xml"), pom, 0o644); err != nil {
		return "", err
	}
	maven := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet",
		"dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=lib")
	maven.Dir = partial
	if out, err := maven.CombinedOutput(); err != nil {
		return "", fmt.Errorf("download %s with Maven: %w\n%s", name, err, out)
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	return filepath.Join(dir, "lib"), os.Rename(partial, dir)
}
