package profile

import "encoding/binary"

// Equal stacks are added up in a map. Its keys are their numbers, packed into a string.

func appendKey(key []byte, ids ...uint32) []byte {
	for _, id := range ids {
		key = binary.AppendUvarint(key, uint64(id))
	}
	return key
}

func unpackKey(ids []uint32, key string) []uint32 {
	for rest := []byte(key); len(rest) != 0; {
		id, size := binary.Uvarint(rest)
		ids = append(ids, uint32(id))
		rest = rest[size:]
	}
	return ids
}
