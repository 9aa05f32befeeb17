package objstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// maxUploads bounds a listing of unfinished uploads, and so a store that pages for ever.
const maxUploads = 100_000

// s3Store keeps objects under a prefix of a bucket. The library makes single
// requests. Retries, deadlines and multipart uploads are ours.
type s3Store struct {
	url, bucket string
	prefix      string // Empty, or with a final slash.
	client      *minio.Core
	transport   *http.Transport
	credentials *credentialChain
	patience    time.Duration
	backoff     time.Duration
	// needsMD5 is set once the bucket has asked for digests, as one with Object Lock does.
	needsMD5 atomic.Bool
}

func newS3(at *url.URL, opts Options) (Store, error) {
	endpoint, err := parseEndpoint(cmp.Or(opts.Endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "s3.amazonaws.com"))
	if err != nil {
		return nil, err
	}
	s := &s3Store{
		url: at.String(), bucket: at.Host, prefix: strings.TrimPrefix(at.Path+"/", "/"),
		credentials: &credentialChain{}, patience: opts.Patience, backoff: firstBackoff,
	}
	secure := endpoint.Scheme == "https"
	if s.transport, err = minio.DefaultTransport(secure); err != nil {
		return nil, fmt.Errorf("open %s: %w", s.url, err)
	}
	s.transport.ResponseHeaderTimeout, s.transport.MaxIdleConnsPerHost = 0, 32
	lookup := minio.BucketLookupAuto
	if opts.PathStyle != nil {
		if lookup = minio.BucketLookupDNS; *opts.PathStyle {
			lookup = minio.BucketLookupPath
		}
	}
	s.client, err = minio.NewCore(endpoint.Host, &minio.Options{
		Creds: credentials.New(s.credentials), Secure: secure, Transport: s.transport, BucketLookup: lookup, MaxRetries: 1,
		Region: cmp.Or(opts.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
	})
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", s.url, err)
	}
	return s, nil
}

func (s *s3Store) URL() string { return s.url }

func (s *s3Store) Close() { s.transport.CloseIdleConnections() }

func (s *s3Store) Prepare(ctx context.Context) (err error) {
	defer describe(&err, s, OpPrepare, "")
	_, err = s.list(ctx, "", "", 1)
	return err
}

// confirmAbsence tells a missing object from a missing bucket, and from a proxy's
// 404. The reply to HEAD has no body, so only a listing that works can.
func (s *s3Store) confirmAbsence(ctx context.Context, key string, err error) error {
	if errors.Is(err, ErrNotFound) {
		if _, listErr := s.list(ctx, key, "", 1); listErr != nil {
			return listErr
		}
	}
	return err
}

func (s *s3Store) Stat(ctx context.Context, key string) (_ Object, err error) {
	defer describe(&err, s, OpStat, key)
	if err := CheckKey(key); err != nil {
		return Object{}, err
	}
	return s.stat(ctx, key)
}

func (s *s3Store) stat(ctx context.Context, key string) (Object, error) {
	var info minio.ObjectInfo
	err := s.retry(ctx, s.patience, func(w *watch) (err error) {
		info, err = s.client.StatObject(w.ctx, s.bucket, s.prefix+key, minio.StatObjectOptions{})
		return err
	})
	if err != nil {
		return Object{}, s.confirmAbsence(ctx, key, err)
	}
	return Object{Key: key, Size: info.Size}, nil
}

func (s *s3Store) List(ctx context.Context, prefix, after string) (page []Object, more bool, err error) {
	defer describe(&err, s, OpList, prefix)
	if err := checkPrefix(prefix); err != nil {
		return nil, false, err
	}
	page, err = s.list(ctx, prefix, after, MaxPage)
	return page, len(page) == MaxPage, err
}

// list returns fewer than limit objects only at the end. S3 may cut any page short.
func (s *s3Store) list(ctx context.Context, prefix, after string, limit int) (page []Object, err error) {
	opts := minio.ListObjectsOptions{Prefix: s.prefix + prefix, Recursive: true, MaxKeys: limit, FetchOwner: new(false)}
	if after != "" {
		opts.StartAfter = s.prefix + after
	}
	err = s.retry(ctx, s.patience, func(w *watch) error {
		page = nil
		last := opts.StartAfter
		for info := range s.client.ListObjectsIter(w.ctx, s.bucket, opts) {
			if info.Err != nil {
				return info.Err
			}
			// Going on after a page's last key would skip objects if they came in another order.
			if !listsAfter(info.Key, last) || !strings.HasPrefix(info.Key, opts.Prefix) {
				return errUnordered
			}
			last = info.Key
			if key := info.Key[len(s.prefix):]; CheckKey(key) == nil {
				if page = append(page, Object{Key: key, Size: info.Size}); len(page) == limit {
					return nil
				}
			}
		}
		return w.ctx.Err() // The library ends a cancelled listing as if it were whole.
	})
	if err != nil {
		return nil, err
	}
	return page, nil
}

// listsAfter accepts S3's order, and that of SeaweedFS, which lists a directory at a time.
func listsAfter(key, last string) bool {
	return key > last || slices.Compare(strings.Split(key, "/"), strings.Split(last, "/")) > 0
}

var errUnordered = errors.New("the store does not list keys in order, as S3's general purpose buckets do")

func (s *s3Store) Delete(ctx context.Context, key string) (err error) {
	defer describe(&err, s, OpDelete, key)
	if err := CheckKey(key); err != nil {
		return err
	}
	return s.remove(ctx, key, func(w *watch) error {
		return s.client.RemoveObject(w.ctx, s.bucket, s.prefix+key, minio.RemoveObjectOptions{})
	})
}

func (s *s3Store) Abort(ctx context.Context, upload Upload) (err error) {
	defer describe(&err, s, OpAbort, upload.Key)
	if err := CheckKey(upload.Key); err != nil {
		return err
	}
	if upload.ID == "" {
		return nil // Some stores would take the request for a deletion of the object.
	}
	return s.remove(ctx, upload.Key, func(w *watch) error {
		return s.client.AbortMultipartUpload(w.ctx, s.bucket, s.prefix+upload.Key, upload.ID)
	})
}

// remove makes a request to remove something that may be gone already.
func (s *s3Store) remove(ctx context.Context, key string, request func(*watch) error) error {
	err := s.retry(ctx, s.patience, request)
	if errors.Is(err, ErrNotFound) || errors.Is(err, errAborted) {
		_, err = s.list(ctx, key, "", 1)
	}
	return err
}

func (s *s3Store) Uploads(ctx context.Context, prefix string) (uploads []Upload, err error) {
	defer describe(&err, s, OpUploads, prefix)
	if err := checkPrefix(prefix); err != nil {
		return nil, err
	}
	var page minio.ListMultipartUploadsResult
	for range maxUploads / MaxPage {
		keyMarker, idMarker := page.NextKeyMarker, page.NextUploadIDMarker
		err := s.retry(ctx, s.patience, func(w *watch) (err error) {
			page, err = s.client.ListMultipartUploads(w.ctx, s.bucket, s.prefix+prefix, keyMarker, idMarker, "", MaxPage)
			return err
		})
		if err != nil {
			return nil, err
		}
		for _, u := range page.Uploads {
			if key, ours := strings.CutPrefix(u.Key, s.prefix); ours && strings.HasPrefix(key, prefix) && CheckKey(key) == nil {
				uploads = append(uploads, Upload{Key: key, ID: u.UploadID, Started: u.Initiated})
			}
		}
		if !page.IsTruncated {
			return uploads, nil
		}
	}
	return nil, fmt.Errorf("there are more than %d; give the bucket a lifecycle rule that aborts incomplete multipart uploads", maxUploads)
}
