package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"geminga/test/jdk"
)

// minJava is the first long-term release that knows every flag we pass.
const minJava = 25

// installJava returns a Java that is new enough, and the class path of what pom depends on.
func installJava(ctx context.Context, name string, pom []byte) (java, classpath string, err error) {
	if java, err = jdk.Find(ctx, minJava); err != nil {
		return "", "", fmt.Errorf("%w, or pass --targets geminga", err)
	}
	jars, err := fetchJars(ctx, name, pom)
	return java, filepath.Join(jars, "*"), err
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
