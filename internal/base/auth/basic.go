package auth

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tg123/go-htpasswd"

	"geminga/internal/base/config"
	"geminga/internal/base/sleep"
)

const (
	// maxPasswordBytes is htpasswd's own limit. The cost of some hashes grows with length.
	maxPasswordBytes = 255
	// maxWaiting bounds the callers that wait to have a password hashed. Others try again.
	maxWaiting = 256
	// After a wrong password, hashing rests for restFactor times as long as it
	// took. So strangers get a quarter of one core at most.
	restFactor = 3
)

var (
	errPassword = refuse("unknown user or wrong password")
	errCrowded  = fmt.Errorf("%w: too many passwords are waiting to be checked; try again", ErrUnavailable)
)

// hashFormats are strict, because the library takes a damaged hash without complaint.
var hashFormats = []struct {
	pattern *regexp.Regexp
	parse   htpasswd.PasswdParser
}{
	{regexp.MustCompile(`^\$2[aby]\$(0[4-9]|1[0-7])\$[./A-Za-z0-9]{53}$`), htpasswd.AcceptBcrypt},
	{regexp.MustCompile(`^\$(apr1|1)\$[^$]{0,8}\$[./A-Za-z0-9]{22}$`), htpasswd.AcceptMd5},
	{regexp.MustCompile(`^\$5\$(rounds=[1-9]\d{3,6}\$)?[./A-Za-z0-9]{1,16}\$[./A-Za-z0-9]{43}$`), htpasswd.AcceptCryptSha},
	{regexp.MustCompile(`^\$6\$(rounds=[1-9]\d{3,6}\$)?[./A-Za-z0-9]{1,16}\$[./A-Za-z0-9]{86}$`), htpasswd.AcceptCryptSha},
}

// passwords checks users against an htpasswd file, one hash at a time.
type passwords struct {
	users map[string]*user
	// decoy is hashed for an unknown user, so that the time taken does not tell.
	decoy   htpasswd.EncodedPasswd
	salt    []byte
	turn    chan time.Time // Holds the time at which the next hash may start.
	waiting atomic.Int32
}

type user struct {
	hash htpasswd.EncodedPasswd
	// proven is a quick digest of the right password, once it has been shown. A user
	// who has been admitted does not queue behind strangers again.
	proven atomic.Pointer[[]byte]
}

func loadPasswords(source config.Secret) (*passwords, error) {
	p := &passwords{users: map[string]*user{}, salt: []byte(rand.Text()), turn: make(chan time.Time, 1)}
	p.turn <- time.Time{}
	if source == "" {
		return p, nil
	}
	data, err := Read(source)
	if err != nil {
		return nil, err
	}
	for i, line := range config.Lines(data) {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		if err := p.add(line); err != nil {
			return nil, fmt.Errorf("line %d %w", i+1, err)
		}
	}
	if len(p.users) == 0 {
		return nil, errors.New("it lists no user; add one with htpasswd -B")
	}
	return p, nil
}

// add quotes nothing, as a bad line may be a password. A third field is a comment.
func (p *passwords) add(line string) error {
	name, rest, _ := strings.Cut(line, ":")
	text, _, _ := strings.Cut(rest, ":")
	name, text = strings.TrimSpace(name), strings.TrimSpace(text)
	if p.users[name] != nil {
		return errors.New("names a user for the second time; keep one of the lines")
	}
	for _, format := range hashFormats {
		if name == "" || !format.pattern.MatchString(text) {
			continue
		}
		if hash, err := format.parse(text); err == nil {
			p.users[name], p.decoy = &user{hash: hash}, hash
			return nil
		}
	}
	return errors.New("is not USER:HASH with a hash of bcrypt, $apr1$, $1$, $5$ or $6$; set that password again with htpasswd -B")
}

func (p *passwords) identify(ctx context.Context, credentials string) (Identity, error) {
	name, password, _ := strings.Cut(credentials, ":")
	if p.decoy == nil || password == "" || len(password) > maxPasswordBytes {
		return Identity{}, errPassword
	}
	u, known := p.users[name]
	if !known {
		u = &user{hash: p.decoy}
	}
	mac := hmac.New(sha256.New, p.salt)
	mac.Write([]byte(password))
	digest := mac.Sum(nil)
	isProven := func() bool {
		proven := u.proven.Load()
		return proven != nil && hmac.Equal(*proven, digest)
	}
	if !isProven() {
		err := p.inTurn(ctx, func() bool {
			// It may have been proven meanwhile, by another connection of the same client.
			right := isProven() || u.hash.MatchesPassword(password) && known
			if right {
				u.proven.Store(&digest)
			}
			return right
		})
		if err != nil {
			return Identity{}, err
		}
	}
	return Identity{Role: strings.Clone(name)}, nil
}

// inTurn runs a check when no other is running or resting.
func (p *passwords) inTurn(ctx context.Context, check func() bool) error {
	defer p.waiting.Add(-1)
	if p.waiting.Add(1) > maxWaiting {
		return errCrowded
	}
	var start time.Time
	select {
	case start = <-p.turn:
	case <-ctx.Done():
		return errCrowded
	}
	defer func() { p.turn <- start }()
	if !sleep.For(ctx, time.Until(start)) {
		return errCrowded
	}
	start = time.Now()
	if check() {
		return nil
	}
	start = time.Now().Add(restFactor * time.Since(start))
	return errPassword
}
