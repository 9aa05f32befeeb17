package policy

import (
	"cmp"
	"errors"
	"math"
	"time"

	"geminga/internal/base/config"
	"geminga/internal/topics/policy/policypb"
)

// The policies of tiered storage. A namespace may give its thresholds and lag in
// either form, and those of OffloadKind win.
const (
	OffloadKind    Kind = "offload"
	OffloadBytes   Kind = "offload_threshold_bytes"
	OffloadSeconds Kind = "offload_threshold_seconds"
	OffloadLag     Kind = "offload_deletion_lag_ms"
)

// Why nothing can be offloaded.
var (
	ErrNoStore      = errors.New("no store is named for tiered storage; set managedLedgerOffloadDriver, in the brokers' settings or as a superuser in an offload policy")
	ErrForeignStore = errors.New("the offload policy names a store that is neither in the brokers' settings nor chosen by a superuser; " +
		"leave its store out, or have a superuser set the policy")
)

// Offload says when closed ledgers move to an object store, and to which.
type Offload struct {
	// Store was named by the operator's settings or by a superuser, and Default by the
	// settings. Nobody else can make a broker write, or sign a request, anywhere.
	Store, Default config.OffloadStore
	// Foreign says that a policy asks for some other store, so that none is used.
	Foreign bool
	// Bytes and Age are the thresholds, and Lag how long bookies keep their copy. Negative is never.
	Bytes    int64
	Age, Lag time.Duration
}

// Obstacle returns why nothing can be offloaded, or nil.
func (o Offload) Obstacle() error {
	switch {
	case o.Foreign:
		return ErrForeignStore
	case o.Store.Driver == "":
		return ErrNoStore
	}
	return o.Store.Check()
}

// HasThreshold reports whether offloading is wanted without a request.
func (o Offload) HasThreshold() bool { return o.Bytes >= 0 || o.Age >= 0 }

// Automatic reports whether it also happens.
func (o Offload) Automatic() bool { return o.HasThreshold() && o.Obstacle() == nil }

// StoreNamedBy returns those fields of a store that a policy gives.
func StoreNamedBy(v *policypb.Offload) config.OffloadStore {
	return config.OffloadStore{
		Driver: config.OffloadDriver(v.GetDriver()), Bucket: v.GetS3Bucket(), Region: v.GetS3Region(), Endpoint: v.GetS3Endpoint(),
		Directory: v.GetDirectory(),
	}
}

// completeStore takes the fields that a policy leaves out from another store.
func completeStore(given, from config.OffloadStore) config.OffloadStore {
	return config.OffloadStore{
		Driver: cmp.Or(given.Driver, from.Driver), Bucket: cmp.Or(given.Bucket, from.Bucket), Region: cmp.Or(given.Region, from.Region),
		Endpoint: cmp.Or(given.Endpoint, from.Endpoint), Directory: cmp.Or(given.Directory, from.Directory),
	}
}

// applyOffload goes field by field, as Pulsar does.
func applyOffload(v *policypb.Offload, p *Policies) {
	o := &p.Offload
	switch given := StoreNamedBy(v); {
	case given == config.OffloadStore{}:
	case v.GetBySuperuser():
		o.Store, o.Foreign = completeStore(given, o.Store).Named(), false
	case completeStore(given, o.Store) == o.Store:
		o.Foreign = false
	case completeStore(given, o.Default) == o.Default:
		o.Store, o.Foreign = o.Default, false
	default:
		o.Foreign = true
	}
	if v.ThresholdBytes != nil {
		o.Bytes = v.GetThresholdBytes()
	}
	// The Go client has the setting's name too, and sends -1 for whichever is not used.
	if v.TriggerBytes != nil && (v.ThresholdBytes == nil || v.GetThresholdBytes() < 0) {
		o.Bytes = v.GetTriggerBytes()
	}
	if v.ThresholdSeconds != nil {
		o.Age = spanOrNever(v.GetThresholdSeconds(), time.Second)
	}
	if v.DeletionLagMs != nil {
		o.Lag = spanOrNever(v.GetDeletionLagMs(), time.Millisecond)
	}
}

func readOffload(p *Policies) *policypb.Offload {
	given := func(text string) *string {
		if text == "" {
			return nil
		}
		return &text
	}
	o, s := p.Offload, p.Offload.Store
	if o.Foreign {
		s = config.OffloadStore{}
	}
	return &policypb.Offload{
		Driver: given(s.Driver), S3Bucket: given(s.Bucket), S3Region: given(s.Region), S3Endpoint: given(s.Endpoint), Directory: given(s.Directory),
		ThresholdBytes: &o.Bytes, ThresholdSeconds: new(countOrNever(o.Age, time.Second)), DeletionLagMs: new(countOrNever(o.Lag, time.Millisecond)),
	}
}

// spanOrNever takes more than a Duration holds as never. An overflow could come out as soon.
func spanOrNever(n int64, unit time.Duration) time.Duration {
	if n < 0 || n > int64(math.MaxInt64/unit) {
		return -1
	}
	return time.Duration(n) * unit
}

func countOrNever(span, unit time.Duration) int64 {
	if span < 0 {
		return -1
	}
	return int64(span / unit)
}

func offloadSpan(field func(*Offload) *time.Duration, unit time.Duration, fallback func(*config.Settings) int64) rule[int64] {
	return rule[int64]{
		apply:    func(n int64, p *Policies) { *field(&p.Offload) = spanOrNever(n, unit) },
		read:     func(p *Policies) int64 { return countOrNever(*field(&p.Offload), unit) },
		fallback: fallback,
	}
}

var offloadPolicies = []Description{{
	Kind: OffloadBytes, About: "the size beyond which a partition is offloaded", Least: -1,
	Settings: []string{"managedLedgerOffloadAutoTriggerSizeThresholdBytes"},
	// The Go client sends 0 whenever it names bundles.
	Form: Form{Namespace: "offloadThreshold", Put: true, Unset: -1.0, Member: "offload_threshold", Off: []any{-1.0, 0.0}},
	rule: plain(func(p *Policies) *int64 { return &p.Offload.Bytes }, func(s *config.Settings) int64 { return s.Offload.ThresholdBytes }),
}, {
	Kind: OffloadSeconds, About: "the age at which messages are offloaded", Least: -1, TooLow: "Invalid value for offloadThresholdInSecond",
	Settings: []string{"managedLedgerOffloadThresholdInSeconds"},
	Form:     Form{Namespace: "offloadThresholdInSeconds", Put: true, Unset: -1.0, Member: "offload_threshold_in_seconds", Off: []any{-1.0}},
	rule:     offloadSpan(func(o *Offload) *time.Duration { return &o.Age }, time.Second, func(s *config.Settings) int64 { return s.Offload.ThresholdSeconds }),
}, {
	Kind: OffloadLag, About: "how long bookies keep what has been offloaded", Least: -1,
	Settings: []string{"managedLedgerOffloadDeletionLagMs"},
	Form:     Form{Namespace: "offloadDeletionLagMs", Put: true, Member: "offload_deletion_lag_ms"},
	rule:     offloadSpan(func(o *Offload) *time.Duration { return &o.Lag }, time.Millisecond, func(s *config.Settings) int64 { return s.Offload.DeletionLagMs }),
}, {
	Kind: OffloadKind, About: "where and when closed ledgers are offloaded",
	Form: Form{
		Namespace: "offloadPolicies", Topic: "offloadPolicies", Member: "offload_policies",
		Aliases: map[string]string{
			"managedLedgerOffloadBucket": "s3ManagedLedgerOffloadBucket", "managedLedgerOffloadRegion": "s3ManagedLedgerOffloadRegion",
			"managedLedgerOffloadServiceEndpoint": "s3ManagedLedgerOffloadServiceEndpoint",
		},
		// Java's client sends its defaults for these, and what it makes of the driver's name.
		Harmless: map[string][]any{
			"offloadersDirectory": {"./offloaders"}, "s3ManagedLedgerOffloadRoleSessionName": {"pulsar-s3-offload"},
			"managedLedgerOffloadReadThreads": {2.0}, "managedLedgerOffloadPrefetchRounds": {1.0},
			"managedLedgerOffloadedReadPriority":      {"TIERED_STORAGE_FIRST", "tiered-storage-first", "BOOKKEEPER_FIRST", "bookkeeper-first"},
			"managedLedgerOffloadMaxBlockSizeInBytes": usualBlockSizes, "managedLedgerOffloadReadBufferSizeInBytes": usualBufferSizes,
			"s3ManagedLedgerOffloadMaxBlockSizeInBytes": usualBlockSizes, "s3ManagedLedgerOffloadReadBufferSizeInBytes": usualBufferSizes,
			"gcsManagedLedgerOffloadMaxBlockSizeInBytes": usualBlockSizes, "gcsManagedLedgerOffloadReadBufferSizeInBytes": usualBufferSizes,
			"s3Driver": {false, true}, "gcsDriver": {false, true}, "fileSystemDriver": {false, true},
		},
	},
	rule: rule[*policypb.Offload]{apply: applyOffload, read: readOffload, check: func(v *policypb.Offload) (warning string, _ error) {
		if min(int64(v.GetThreads()), v.GetThresholdBytes(), v.GetThresholdSeconds(), v.GetDeletionLagMs(), v.GetTriggerBytes()) < -1 {
			return "", errors.New("a number must be -1 or more")
		}
		if v.GetThreads() > 0 && v.GetThreads() != 2 {
			warning = "managedLedgerOffloadMaxThreads is stored, but only the broker's setting of that name has an effect"
		}
		return warning, nil
	}},
}}

var usualBlockSizes, usualBufferSizes = []any{0.0, float64(64 << 20), float64(128 << 20)}, []any{0.0, float64(1 << 20)}
