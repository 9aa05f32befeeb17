package kafkabatch

import "fmt"

// Summary is what Check learns from the records.
type Summary struct {
	// PlainBytes is their size when decompressed. After an error it is the work that was done.
	PlainBytes int
	// KeyBytes and HeaderBytes are parts of that.
	KeyBytes, HeaderBytes int
	// Keyless says that some record has a null key.
	Keyless bool
}

// Check verifies that data is exactly one batch as a producer may send it, which every
// consumer can read. The caller judges Transactional and Control, and the producer's id.
//
// Some clients leave the batch's latest timestamp to the broker, so a wrong one is
// corrected in place, with the checksum. Nothing is allocated for an uncompressed batch.
func Check(data []byte) (Batch, Summary, error) {
	var s Summary
	b, rest, err := Cut(data)
	if err != nil {
		return nil, s, err
	}
	if err := b.checkHeader(); err != nil {
		return nil, s, err
	}
	if len(rest) > 0 {
		return nil, s, fmt.Errorf("%w: %d bytes follow it; send one batch for each partition", ErrInvalid, len(rest))
	}
	latest := int64(None)
	s.PlainBytes, err = b.walk(func(r Record) error {
		if r.Headers.count > MaxHeaders {
			return fmt.Errorf("%w: a record has over %d headers", ErrInvalid, MaxHeaders)
		}
		latest = max(latest, r.Timestamp)
		s.KeyBytes += len(r.Key)
		s.HeaderBytes += len(r.Headers.encoded)
		s.Keyless = s.Keyless || r.Key == nil
		return nil
	})
	if err != nil {
		return nil, s, err
	}
	if b.MaxTimestamp() != latest {
		b.putInt64(atMaxTimestamp, latest)
		b.seal()
	}
	return b, s, nil
}

func (b Batch) checkHeader() error {
	switch sum := b.computeChecksum(); {
	case sum != b.Checksum():
		return fmt.Errorf("%w: its checksum is %08x, and it claims %08x", ErrCorrupt, sum, b.Checksum())
	case b.attributes()&logAppendTimeBit != 0:
		return errLogAppendTime
	case b.attributes()&^producerBits != 0:
		return fmt.Errorf("%w: a producer may not set the attributes %#04x", ErrInvalid, b.attributes()&^producerBits)
	case b.Count() < 1 || b.Count() != b.Span():
		return fmt.Errorf("%w: it claims %d records and %d offsets, which must be equal and at least 1", ErrInvalid, b.Count(), b.Span())
	case b.Count() > MaxRecords:
		return errTooMany
	case len(b)-HeaderSize > MaxPlainBytes:
		return errOverLimit
	}
	return nil
}

var (
	errLogAppendTime = fmt.Errorf("%w: a producer may not set LogAppendTime", ErrTimestamp)
	errTooMany       = fmt.Errorf("%w: it has over %d records; send smaller batches", ErrTooLarge, MaxRecords)
	errOverLimit     = fmt.Errorf("%w: uncompressed, it has over %d bytes; send smaller batches", ErrTooLarge, MaxPlainBytes)
)
