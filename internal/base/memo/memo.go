// Package memo computes a value once for each key.
package memo

import "sync"

// In returns the value of a key in a map that one goroutine owns, and computes it if it is absent.
func In[K comparable, V any](cache map[K]V, key K, compute func(K) V) V {
	value, ok := cache[key]
	if !ok {
		value = compute(key)
		cache[key] = value
	}
	return value
}

// Map is a cache that goroutines share. Its zero value is empty.
type Map[K comparable, V any] struct {
	lock    sync.RWMutex
	entries map[K]func() V
}

// Get returns the value of a key. The first caller computes it, and the others wait for that, or for its panic.
// compute may get other keys.
func (m *Map[K, V]) Get(key K, compute func(K) V) V {
	m.lock.RLock()
	entry := m.entries[key]
	m.lock.RUnlock()
	if entry == nil {
		entry = m.add(key, compute)
	}
	return entry()
}

func (m *Map[K, V]) add(key K, compute func(K) V) func() V {
	m.lock.Lock()
	defer m.lock.Unlock()
	if m.entries == nil {
		m.entries = map[K]func() V{}
	}
	return In(m.entries, key, func(K) func() V { return sync.OnceValue(func() V { return compute(key) }) })
}
