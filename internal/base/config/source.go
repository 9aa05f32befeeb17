package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/magiconair/properties"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileSize is some ten times the size of Pulsar's own broker.conf.
const maxFileSize = 1 << 20

// Assignment gives a key a value.
type Assignment struct {
	Key, Value string
	Source     string // Where the user wrote it, for messages.
}

// Sources lists where settings come from. Later fields override earlier ones,
// as do later elements. Host overrides nothing.
type Sources struct {
	Files       []string     // Paths of Java properties files.
	Environment []string     // As from os.Environ.
	Sets        []string     // Each is KEY=VALUE.
	Flags       []Assignment // Flags that stand for a setting.
	Host        Host         // What the defaults of sizes are fitted to.
}

// assignments returns all that the sources say, weakest first.
func (src Sources) assignments() ([]Assignment, error) {
	var all []Assignment
	for _, path := range src.Files {
		raw, err := ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("cannot read the settings file %q: %w", path, err)
		}
		found, err := parseProperties(path, Lines(raw))
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	for _, prefix := range []string{"PULSAR_PREFIX_", "GEMINGA_"} {
		for _, variable := range src.Environment {
			name, value, _ := strings.Cut(variable, "=")
			if key, ok := strings.CutPrefix(name, prefix); ok && keyPattern.MatchString(key) {
				all = append(all, Assignment{key, value, "environment variable " + name})
			}
		}
	}
	for _, set := range src.Sets {
		key, value, ok := strings.Cut(set, "=")
		if key = strings.TrimSpace(key); !ok || !keyPattern.MatchString(key) {
			return nil, fmt.Errorf("--set %s is not of the form KEY=VALUE", quote(keyOf(set)))
		}
		all = append(all, Assignment{key, value, "--set"})
	}
	return append(all, src.Flags...), nil
}

// keyOf returns the start of a malformed assignment, without what may be a secret.
func keyOf(set string) string {
	key := leadingWord.FindString(set)
	if end := secretWord.FindStringIndex(key); end != nil {
		return key[:end[1]]
	}
	return key
}

// javaPasswords finds the option of the JVM that Pulsar takes in the absence of basicAuthConf.
func javaPasswords(environment []string) (found Secret) {
	for _, variable := range environment {
		if options, ok := strings.CutPrefix(variable, "PULSAR_EXTRA_OPTS="); ok {
			for option := range strings.FieldsSeq(options) {
				if path, ok := strings.CutPrefix(option, "-Dpulsar.auth.basic.conf="); ok {
					found = Secret(path)
				}
			}
		}
	}
	return found
}

// ReadFile reads a small file that a user wrote. Its errors do not name the file.
func ReadFile(path string) ([]byte, error) {
	raw, err := readAtMost(path, maxFileSize+1)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, pathErr.Err
	} else if len(raw) > maxFileSize {
		return nil, fmt.Errorf("it is larger than the limit of %d MiB", maxFileSize>>20)
	}
	return raw, err
}

// Lines reads text in UTF-8, in UTF-16 with a byte order mark, or else in
// Latin-1, which is Java's encoding for properties.
func Lines(raw []byte) []string {
	fallback := unicode.UTF8.NewDecoder()
	if !utf8.Valid(raw) {
		fallback = charmap.ISO8859_1.NewDecoder()
	}
	text, _, _ := transform.String(unicode.BOMOverride(fallback), string(raw)) // They replace what they cannot read.
	return strings.Split(lineCleaner.Replace(text), "\n")
}

func readAtMost(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	raw, err := io.ReadAll(io.LimitReader(f, limit))
	return raw, errors.Join(err, f.Close())
}

var (
	keyPattern  = regexp.MustCompile(`^\w[-.\w]{0,199}$`)
	leadingWord = regexp.MustCompile(`^\s*[-.\w]*`)
	secretWord  = regexp.MustCompile(`(?i)password|secret_?key|auth_?conf|parameters`)
	// The end of a key that was wrapped would be taken for a name, and logged.
	base64Tail = regexp.MustCompile(`^\w+==\s*$`)
	// In Java's eyes "export a=b" sets "export", which would hide a.
	twoWordKey = regexp.MustCompile(`^[^\s=:]+\s+[^\s=:]+\s*=`)
	// Text pasted from a web page or another file brings these along.
	lineCleaner = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "", "\u200b", "", "\u00a0", " ")
)

// parseProperties hands the library one logical line at a time, so that each
// assignment knows its line number.
func parseProperties(path string, lines []string) ([]Assignment, error) {
	var all []Assignment
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	for i := 0; i < len(lines); i++ {
		source := fmt.Sprintf("%q line %d", path, i+1)
		line := strings.TrimLeft(lines[i], " \t\f")
		if line == "" || line[0] == '#' || line[0] == '!' {
			continue
		}
		line, i = joinContinuations(line, lines, i)
		parsed, err := loader.LoadBytes([]byte(line))
		if err != nil || parsed.Len() != 1 || !keyPattern.MatchString(parsed.Keys()[0]) || twoWordKey.MatchString(line) || base64Tail.MatchString(line) {
			return nil, fmt.Errorf("%s is not of the form name=value; correct it, or start it with # to make it a comment", source)
		}
		key := parsed.Keys()[0]
		all = append(all, Assignment{key, parsed.GetString(key, ""), source})
	}
	return all, nil
}

// joinContinuations appends to line, which is lines[i], the lines that
// trailing backslashes tie to it. It returns the index of the last one.
func joinContinuations(line string, lines []string, i int) (string, int) {
	var joined strings.Builder
	for backslashes := trailingBackslashes(line); backslashes%2 == 1; backslashes = trailingBackslashes(line) {
		joined.WriteString(line[:len(line)-1])
		if line = ""; i+1 < len(lines) {
			i++
			line = strings.TrimLeft(lines[i], " \t\f")
		}
	}
	return joined.String() + line, i
}

func trailingBackslashes(line string) int { return len(line) - len(strings.TrimRight(line, `\`)) }

// quote makes a user's text safe, and short enough, for a one-line message.
func quote(text string) string {
	const limit = 80
	if len(text) > limit {
		return fmt.Sprintf("%q...", text[:limit])
	}
	return fmt.Sprintf("%q", text)
}
