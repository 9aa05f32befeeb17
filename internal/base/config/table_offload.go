package config

import (
	"errors"
	"fmt"
	"math"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"
)

// The drivers of tiered storage. Pulsar also calls the first "S3".
const (
	S3Driver        = "aws-s3"
	DirectoryDriver = "filesystem"
)

// CredentialsRemedy says what to do in place of naming credentials of an object store.
const CredentialsRemedy = "geminga takes those only from each node's AWS chain: " +
	"AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, ~/.aws/credentials, or the role of its pod or instance"

// OffloadCredentials are Pulsar's names for them, in settings and in policies.
var OffloadCredentials = []string{"s3ManagedLedgerOffloadCredentialId", "s3ManagedLedgerOffloadCredentialSecret", "s3ManagedLedgerOffloadRole"}

// Offload holds the settings of tiered storage.
type Offload struct {
	Store OffloadStore
	// These three are off at -1.
	ThresholdBytes, ThresholdSeconds, DeletionLagMs int64

	Threads int
}

// OffloadStore is an object store, in Pulsar's terms. With no Driver there is none.
type OffloadStore struct {
	Driver string
	// Bucket may be followed by a slash and a prefix.
	Bucket, Region, Endpoint string
	// Directory is a file URL.
	Directory string
}

// OffloadDriver returns our name for one of Pulsar's drivers, or else its argument.
func OffloadDriver(name string) string {
	switch lower := strings.ToLower(name); lower {
	case "s3", S3Driver:
		return S3Driver
	case DirectoryDriver:
		return lower
	}
	return name
}

var (
	bucketPattern = regexp.MustCompile(`^[a-z0-9][-.a-z0-9]{1,61}[a-z0-9](/\w[-.\w]{0,63}){0,8}$`)
	regionPattern = regexp.MustCompile(`^[-\w]{0,64}$`)
)

// Check says why a store cannot be used. It shows no URL, which may hold a password.
func (s OffloadStore) Check() error {
	if strings.Contains(s.Endpoint, "@") {
		return errors.New("s3ManagedLedgerOffloadServiceEndpoint must hold no credentials; " + CredentialsRemedy)
	}
	switch s.Driver {
	case "":
	case S3Driver:
		u, err := url.Parse(s.Endpoint)
		isServer := err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" && strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment == ""
		switch {
		case !bucketPattern.MatchString(s.Bucket):
			return errors.New("the driver aws-s3 needs s3ManagedLedgerOffloadBucket to be a bucket's name, with an optional /PREFIX")
		case !regionPattern.MatchString(s.Region):
			return errors.New("s3ManagedLedgerOffloadRegion must be a name such as eu-west-1")
		case s.Endpoint != "" && !isServer:
			return errors.New("s3ManagedLedgerOffloadServiceEndpoint must be https://HOST[:PORT] or http://HOST[:PORT]")
		}
	case DirectoryDriver:
		if u, err := url.Parse(s.Directory); err != nil || !strings.HasPrefix(s.Directory, "file:///") || path.Clean(u.Path) == "/" || u.RawQuery+u.Fragment != "" {
			return errors.New("the driver filesystem needs fileSystemURI to be file:///DIRECTORY; HDFS is not supported")
		}
	default:
		return fmt.Errorf("the offload driver %.40q is not supported; managedLedgerOffloadDriver must be aws-s3, S3 or filesystem", s.Driver)
	}
	return nil
}

// Named returns the store without the fields that its driver has no use for.
func (s OffloadStore) Named() OffloadStore {
	switch s.Driver {
	case "":
		return OffloadStore{}
	case DirectoryDriver:
		return OffloadStore{Driver: s.Driver, Directory: s.Directory}
	}
	s.Directory = ""
	return s
}

var offloadSection = section{"Tiered storage", []setting{{
	name: "managedLedgerOffloadDriver",
	value: typed(func(s *Settings) *string { return &s.Offload.Store.Driver }, "aws-s3, S3 or filesystem", func(text string) (string, bool) {
		driver := OffloadDriver(text)
		return driver, slices.Contains([]string{"", S3Driver, DirectoryDriver}, driver)
	}),
	help: "The kind of store that closed ledgers are offloaded to. If unset, only a superuser's policy can name one.",
}, {
	name: "s3ManagedLedgerOffloadBucket", alias: "managedLedgerOffloadBucket",
	value: freeText(func(s *Settings) *string { return &s.Offload.Store.Bucket }, "a bucket's name, with an optional /PREFIX"),
	help:  "The bucket, which must exist. Credentials come from the AWS chain, on every node.",
}, {
	name: "s3ManagedLedgerOffloadRegion", alias: "managedLedgerOffloadRegion",
	value: freeText(func(s *Settings) *string { return &s.Offload.Store.Region }, "a region's name"),
	help:  "The bucket's region.",
}, {
	name: "s3ManagedLedgerOffloadServiceEndpoint", alias: "managedLedgerOffloadServiceEndpoint",
	value: freeText(func(s *Settings) *string { return &s.Offload.Store.Endpoint }, "an http or https URL"),
	help:  "The server, if it is not Amazon's.",
}, {
	name:  "fileSystemURI",
	value: freeText(func(s *Settings) *string { return &s.Offload.Store.Directory }, "file:///DIRECTORY"),
	help:  "The directory of the driver filesystem. Every node of a cluster must see the same one at this path.",
}, {
	name: "managedLedgerOffloadAutoTriggerSizeThresholdBytes", alias: "managedLedgerOffloadThresholdInBytes", fallback: "-1",
	value: number(func(s *Settings) *int64 { return &s.Offload.ThresholdBytes }, inBytes, -1, math.MaxInt64),
	help:  "Offload each closed ledger that does not lie wholly within this much of a partition's end. -1 means never.",
}, {
	name: "managedLedgerOffloadThresholdInSeconds", fallback: "-1",
	value: number(func(s *Settings) *int64 { return &s.Offload.ThresholdSeconds }, seconds.unscaled(), -1, math.MaxInt64/int64(time.Second)),
	help:  "Offload each closed ledger whose newest message is this old. -1 means never.",
}, {
	name: "managedLedgerOffloadDeletionLagMs", alias: "managedLedgerOffloadDeletionLagInMillis", fallback: "14400000",
	value: number(func(s *Settings) *int64 { return &s.Offload.DeletionLagMs }, milliseconds.unscaled(), -1, math.MaxInt64/int64(time.Millisecond)),
	help:  "How long bookies keep a ledger after it is offloaded. -1 means for as long as the partition does.",
}, {
	name: "managedLedgerOffloadMaxThreads", fallback: "2",
	value: number(func(s *Settings) *int { return &s.Offload.Threads }, count, 1, 64),
	help:  "How many ledgers a broker offloads at once.",
}}}

// refuseOffloadCredentials never shows the value.
func refuseOffloadCredentials(a Assignment) error {
	if slices.ContainsFunc(OffloadCredentials, func(key string) bool { return fold(key) == fold(a.Key) }) {
		return fmt.Errorf("%s (%s) gives credentials of an object store; leave it empty, since %s", a.Key, a.Source, CredentialsRemedy)
	}
	return nil
}

// warnOfIdleOffload is about settings that wait for a driver.
func (l *loader) warnOfIdleOffload() {
	if o := l.settings.Offload; o.Store.Driver == "" && max(o.ThresholdBytes, o.ThresholdSeconds) >= 0 {
		l.warn("the offload threshold has no effect, except where a policy names a store, since managedLedgerOffloadDriver is not set")
	}
}
