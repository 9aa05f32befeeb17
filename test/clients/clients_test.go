//go:build clients

// Package clients checks the server with Pulsar's stock Java and Python clients,
// pulsar-admin and pulsar-perf, and with kcat and Kafka's Java clients and tools:
//
//	go test -tags clients ./test/clients
//
// It needs a JDK (17 or newer, and 21 for pulsar-perf), Maven, Python and kcat, and
// installs the other clients itself. To check the checks of one server, point them at
// Apache Pulsar by setting GEMINGA_TEST_PULSAR_URL and GEMINGA_TEST_HTTP_URL,
// or at a new Apache Kafka by setting GEMINGA_TEST_KAFKA_ADDR.
package clients

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"geminga/test/harness"
)

const (
	commandTimeout = 4 * time.Minute
	// quickStart saves the CPU that a JVM would spend on code that soon ends.
	quickStart = "-XX:TieredStopAtLevel=1"
)

// TestJava shares one run of Maven and of the compiler among its parts.
func TestJava(t *testing.T) {
	t.Parallel()
	classes := t.TempDir()
	classpath := classes + string(os.PathListSeparator) + fetchJars(t, "java/pom.xml")
	mustRun(t, "javac", "-J"+quickStart, "-proc:none", "-cp", classpath, "-d", classes, "java/ClientChecks.java", "java/HandOverChecks.java", "java/TokenChecks.java", "java/AdminDriver.java")
	java := func(args ...string) []string {
		return append([]string{"java", quickStart, "-Dorg.slf4j.simpleLogger.defaultLogLevel=off", "-cp", classpath}, args...)
	}

	t.Run("client", func(t *testing.T) {
		t.Parallel()
		runChecks(t, java("ClientChecks")...)
	})
	t.Run("client-2.10", func(t *testing.T) {
		t.Parallel()
		old := classes + string(os.PathListSeparator) + fetchJars(t, "java/old/pom.xml")
		runChecks(t, "java", quickStart, "-cp", old, "ClientChecks")
	})
	t.Run("pulsar-perf", func(t *testing.T) {
		t.Parallel()
		checkPerfTool(t, classpath)
	})
	t.Run("commands", func(t *testing.T) {
		t.Parallel()
		checkEveryCommand(t, classpath, java)
	})
	t.Run("tenant", func(t *testing.T) {
		t.Parallel()
		checkTenantLife(t, java)
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		a, b := startBrokers(t)
		t.Run("pulsar-admin", func(t *testing.T) {
			checkAdminTool(t, startAdminTool(t, java("AdminDriver", a.HTTPURL)), a, b)
		})
		t.Run("hand-over", func(t *testing.T) {
			reportChecks(t, java("HandOverChecks", a.PulsarURL, a.HTTPURL, brokerID(a), brokerID(b)))
		})
	})
}

// fetchJars returns the class path of what a POM depends on.
func fetchJars(t *testing.T, pom string) string {
	list := filepath.Join(t.TempDir(), "classpath.txt")
	mustRun(t, "mvn", "--batch-mode", "--quiet", "--file", pom, "dependency:build-classpath", "-Dmdep.outputFile="+list)
	jars, err := os.ReadFile(list)
	must(t, err)
	return string(jars)
}

func TestPythonClient(t *testing.T) {
	t.Parallel()
	cache, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	venv := filepath.Join(cache, "geminga", "python-client")
	python := filepath.Join(venv, "bin", "python")
	if _, err := run(t, python, "-m", "pip", "--version"); err != nil {
		mustRun(t, "python3", "-m", "venv", "--clear", venv)
	}
	mustRun(t, python, "-m", "pip", "install", "--quiet", "--requirement", "python/requirements.txt")
	// -I ignores PYTHONOPTIMIZE, which would remove the assertions.
	runChecks(t, python, "-I", "python/client_checks.py")
	t.Run("token", func(t *testing.T) { checkPythonTokens(t, python) })
}

// runChecks gives a program of checks a server to run against.
func runChecks(t *testing.T, argv ...string) {
	pulsarURL, httpURL := os.Getenv("GEMINGA_TEST_PULSAR_URL"), os.Getenv("GEMINGA_TEST_HTTP_URL")
	if pulsarURL == "" {
		server := harness.Start(t)
		pulsarURL, httpURL = server.PulsarURL, server.HTTPURL
	}
	reportChecks(t, append(argv, pulsarURL, httpURL))
}

// reportChecks runs a program of checks, and makes a subtest of each verdict.
func reportChecks(t *testing.T, argv []string) {
	out, err := run(t, argv...)
	reportVerdicts(t, out, err)
}

func reportVerdicts(t *testing.T, out string, err error) {
	checks := 0
	for line := range strings.Lines(out) {
		verdict, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		if verdict != "ok" && verdict != "FAIL" {
			continue
		}
		checks++
		t.Run(name, func(t *testing.T) {
			if verdict != "ok" {
				t.Error("failed; the program's output follows")
			}
		})
	}
	if err != nil || checks == 0 {
		t.Fatalf("the program ran %d checks: %v\n%s", checks, err, out)
	}
}

func run(t *testing.T, argv ...string) (output string, err error) {
	ctx, cancel := context.WithTimeout(t.Context(), commandTimeout)
	defer cancel()
	out, err := exec.CommandContext(ctx, argv[0], argv[1:]...).CombinedOutput()
	return string(out), err
}

func mustRun(t *testing.T, argv ...string) {
	t.Helper()
	if out, err := run(t, argv...); err != nil {
		t.Fatalf("%s: %v\n%s", argv[0], err, out)
	}
}
