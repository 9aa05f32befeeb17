package payload

import (
	"fmt"
	"math"
	"strconv"
	"time"

	"geminga/internal/topics/schema/jsontext"
)

const secondsPerDay = 24 * 60 * 60

// primitiveWriter reads a type as Pulsar's Java client writes it, or is nil for one that is no primitive.
func primitiveWriter(kind string) writeFunc {
	moment := func(w *jsontext.Writer, t time.Time, layout string) { w.String(t.UTC().Format(layout)) }
	switch kind {
	case "BOOLEAN":
		return sized(1, func(w *jsontext.Writer, n, _ int64) { w.Raw(strconv.FormatBool(n != 0)) })
	case "INT8", "INT16", "INT32", "INT64":
		bits, _ := strconv.Atoi(kind[len("INT"):])
		return sized(bits/8, func(w *jsontext.Writer, n, _ int64) { w.Int(n) })
	case "FLOAT":
		return sized(4, func(w *jsontext.Writer, n, _ int64) { w.Float(float64(math.Float32frombits(uint32(n))), 32) })
	case "DOUBLE":
		return sized(8, func(w *jsontext.Writer, n, _ int64) { w.Float(math.Float64frombits(uint64(n)), 64) })
	case "DATE", "TIME", "TIMESTAMP":
		return sized(8, func(w *jsontext.Writer, millis, _ int64) { moment(w, time.UnixMilli(millis), time.RFC3339Nano) })
	case "INSTANT":
		return sized(12, func(w *jsontext.Writer, seconds, nanos int64) { moment(w, time.Unix(seconds, nanos), time.RFC3339Nano) })
	case "LOCAL_DATE":
		return sized(8, func(w *jsontext.Writer, day, _ int64) { moment(w, time.Unix(day*secondsPerDay, 0), time.DateOnly) })
	case "LOCAL_TIME":
		return sized(8, func(w *jsontext.Writer, nanos, _ int64) { moment(w, time.Unix(0, nanos), "15:04:05.999999999") })
	case "LOCAL_DATE_TIME":
		return sized(16, func(w *jsontext.Writer, day, nanos int64) {
			moment(w, time.Unix(day*secondsPerDay, nanos), "2006-01-02T15:04:05.999999999")
		})
	}
	return nil
}

// sized reads a payload of one size as two signed, big-endian numbers: its first 8 bytes, and any others.
func sized(size int, write func(w *jsontext.Writer, first, second int64)) writeFunc {
	return func(w *jsontext.Writer, data []byte) error {
		if len(data) != size {
			return fmt.Errorf("it has %d bytes, not %d", len(data), size)
		}
		write(w, signed(data[:min(size, 8)]), signed(data[min(size, 8):]))
		return nil
	}
}

func signed(data []byte) (n int64) {
	for i, b := range data {
		if n = n<<8 | int64(b); i == 0 {
			n = int64(int8(b))
		}
	}
	return n
}
