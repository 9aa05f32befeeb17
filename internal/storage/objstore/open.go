package objstore

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"

	"geminga/internal/base/vfs"
)

// Options configures a store. The zero value works. A URL's query overrides it.
type Options struct {
	// Region defaults to AWS_REGION, AWS_DEFAULT_REGION, and then to asking for the bucket's.
	Region string
	// Endpoint is the http or https URL of an S3 service. It defaults to
	// AWS_ENDPOINT_URL_S3, AWS_ENDPOINT_URL, and then to Amazon's.
	Endpoint string
	// PathStyle puts the bucket in the path and not in the host name. If it is nil,
	// that is done for every service but those of the large clouds.
	PathStyle *bool
	// Patience defaults to DefaultPatience.
	Patience time.Duration
	// FS holds a directory store. It defaults to the operating system's.
	FS vfs.FS
}

// Open returns the store at file:///dir or s3://bucket/prefix. The second may have
// a query with region, endpoint and path-style. Open does no I/O.
func Open(rawURL string, opts Options) (Store, error) {
	at, err := parseURL(rawURL, &opts)
	if err != nil {
		return nil, err
	}
	opts.Patience = cmp.Or(opts.Patience, DefaultPatience)
	if at.Scheme == "file" {
		return newDir(at, opts), nil
	}
	return newS3(at, opts)
}

// CleanURL checks a URL, and returns what its store's URL method would.
func CleanURL(rawURL string) (string, error) {
	at, err := parseURL(rawURL, &Options{})
	if err != nil {
		return "", err
	}
	return at.String(), nil
}

// parseURL moves the query into opts. Its errors quote nothing, since a URL that
// is wrong may hold a secret.
func parseURL(rawURL string, opts *Options) (*url.URL, error) {
	u, err := url.Parse(rawURL)
	if err != nil || u.Opaque != "" || u.Fragment != "" || u.Scheme != "s3" && u.Scheme != "file" {
		return nil, errors.New("the URL of an object store must be s3://bucket/prefix or file:///dir")
	}
	if u.User != nil || strings.ContainsAny(u.Host, ":@") {
		return nil, errors.New("the URL of an object store takes no credentials or port: set AWS_ACCESS_KEY_ID " +
			"and AWS_SECRET_ACCESS_KEY or use a profile or role, and name a server with ?endpoint=")
	}
	if u.Scheme == "file" {
		if u.Host != "" || u.RawQuery != "" || !path.IsAbs(u.Path) || path.Clean(u.Path) == "/" {
			return nil, errors.New("the URL of a directory must be file:///dir, with three slashes, an absolute path and no query")
		}
		return &url.URL{Scheme: "file", Path: path.Clean(u.Path)}, nil
	}
	if !validBucket(u.Host) {
		return nil, errors.New("the bucket in s3://bucket/prefix must be 3 to 63 letters, digits, dots, hyphens or underscores")
	}
	at := &url.URL{Scheme: "s3", Host: u.Host}
	if prefix := strings.Trim(u.Path, "/"); prefix != "" {
		if CheckKey(prefix) != nil || len(prefix) > maxPrefixBytes {
			return nil, fmt.Errorf("the prefix in s3://bucket/prefix must be at most %d bytes of text, "+
				"with no name that is empty or starts with a dot", maxPrefixBytes)
		}
		at.Path = "/" + prefix
	}
	return at, parseQuery(u.RawQuery, opts)
}

// maxPrefixBytes leaves room for any key within S3's 1,024 bytes.
const maxPrefixBytes = 1024 - maxKeyBytes - 1

func validBucket(name string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"
	return len(name) >= 3 && len(name) <= 63 && strings.Trim(name, allowed) == ""
}

func parseQuery(raw string, opts *Options) error {
	errQuery := errors.New("the query of an s3:// URL takes only region=NAME, endpoint=URL and path-style=true or false")
	query, err := url.ParseQuery(raw)
	if err != nil {
		return errQuery
	}
	for name := range query {
		switch value := query.Get(name); name {
		case "region":
			opts.Region = value
		case "endpoint":
			opts.Endpoint = value
		case "path-style":
			pathStyle, err := strconv.ParseBool(value)
			if err != nil {
				return errQuery
			}
			opts.PathStyle = &pathStyle
		default:
			return errQuery
		}
	}
	if opts.Endpoint != "" {
		_, err = parseEndpoint(opts.Endpoint)
	}
	return err
}

func parseEndpoint(raw string) (*url.URL, error) {
	if !strings.Contains(raw, "://") {
		raw = "https://" + raw
	}
	u, err := url.Parse(raw)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil ||
		strings.Trim(u.Path, "/") != "" || u.RawQuery != "" || u.Fragment != "" {
		return nil, errors.New("an S3 endpoint must be https://host[:port] or http://host[:port], with no credentials or path")
	}
	return u, nil
}
