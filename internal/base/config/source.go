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
// as do later elements.
type Sources struct {
	Files       []string     // Paths of Java properties files.
	Environment []string     // As from os.Environ.
	Sets        []string     // Each is KEY=VALUE.
	Flags       []Assignment // Flags that stand for a setting.
}

// assignments returns all that the sources say, weakest first.
func (src Sources) assignments() ([]Assignment, error) {
	var all []Assignment
	for _, path := range src.Files {
		text, err := readText(path)
		if err != nil {
			return nil, fmt.Errorf("cannot read the settings file %q: %w", path, err)
		}
		found, err := parseProperties(path, text)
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
			if at := strings.Index(strings.ToLower(key), "password"); at >= 0 {
				set = key[:min(at+len("password"), len(key))] // The rest may be one.
			}
			return nil, fmt.Errorf("--set %s is not of the form KEY=VALUE", quote(set))
		}
		all = append(all, Assignment{key, value, "--set"})
	}
	return append(all, src.Flags...), nil
}

// readText reads a file in UTF-8, in UTF-16 with a byte order mark, or else
// in Latin-1, which is Java's encoding for properties.
func readText(path string) (string, error) {
	raw, err := readAtMost(path, maxFileSize+1)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return "", pathErr.Err
	} else if err != nil {
		return "", err
	}
	if len(raw) > maxFileSize {
		return "", fmt.Errorf("it is larger than the limit of %d MiB", maxFileSize>>20)
	}
	fallback := unicode.UTF8.NewDecoder()
	if !utf8.Valid(raw) {
		fallback = charmap.ISO8859_1.NewDecoder()
	}
	text, _, err := transform.String(unicode.BOMOverride(fallback), string(raw))
	return text, err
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
	keyPattern = regexp.MustCompile(`^\w[-.\w]{0,199}$`)
	// In Java's eyes "export a=b" sets "export", which would hide a.
	twoWordKey = regexp.MustCompile(`^[^\s=:]+\s+[^\s=:]+\s*=`)
	// Text pasted from a web page or another file brings these along.
	lineCleaner = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "", "\u200b", "", "\u00a0", " ")
)

// parseProperties hands the library one logical line at a time, so that each
// assignment knows its line number.
func parseProperties(path, text string) ([]Assignment, error) {
	var all []Assignment
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	lines := strings.Split(lineCleaner.Replace(text), "\n")
	for i := 0; i < len(lines); i++ {
		source := fmt.Sprintf("%q line %d", path, i+1)
		line := strings.TrimLeft(lines[i], " \t\f")
		if line == "" || line[0] == '#' || line[0] == '!' {
			continue
		}
		line, i = joinContinuations(line, lines, i)
		parsed, err := loader.LoadBytes([]byte(line))
		if err != nil || parsed.Len() != 1 || !keyPattern.MatchString(parsed.Keys()[0]) || twoWordKey.MatchString(line) {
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
