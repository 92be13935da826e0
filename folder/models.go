package folder

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/onnxsplit/onnxsplit/onnxio"
)

// Join lays out one folder for several models that were laid out for the same devices. The files of each begin with
// its name, and they share the data files, in which a Weight that several have lies once. The plan and its figures
// are the caller's to add.
func Join(names []string, models []*Contents) *Contents {
	m := newManifest()
	m.Stages, m.State, m.Models, m.Parts = []Stage{}, []State{}, map[string]string{}, map[string]*Manifest{}
	all := &Contents{Manifest: m, models: models}
	all.addDevices(len(models[0].data))
	for i, c := range models {
		own, prefix := c.Manifest, names[i]+"."
		own.Model, own.Layout, c.data = prefix+own.Model, nil, all.data // a layout is that of all
		for k := range own.Stages {
			own.Stages[k].File = prefix + own.Stages[k].File
		}
		for _, p := range c.pieces {
			all.store(p)
		}
		m.Models[names[i]], m.Parts[names[i]] = prefix+manifestFile, own
		m.SourceWeightBytes += own.SourceWeightBytes
	}
	return all
}

// ModelNames lists the models of a folder that has several.
func (m *Manifest) ModelNames() []string { return slices.Sorted(maps.Keys(m.Models)) }

// Each returns the manifest of each model: Parts in the order of their names, or else m itself.
func (m *Manifest) Each() []*Manifest {
	if len(m.Models) == 0 {
		return []*Manifest{m}
	}
	var parts []*Manifest
	for _, name := range m.ModelNames() {
		if part := m.Parts[name]; part != nil {
			parts = append(parts, part)
		}
	}
	return parts
}

// StoredBytes returns the weights of all devices.
func (m *Manifest) StoredBytes() (bytes int) {
	for _, d := range m.Devices {
		bytes += d.WeightBytes
	}
	return bytes
}

// SharedBytes returns what the devices would hold besides, if each model had its own weights.
func (m *Manifest) SharedBytes() (bytes int) {
	for _, part := range m.Each() {
		bytes += part.StoredBytes()
	}
	return bytes - m.StoredBytes()
}

// prefix is what the names of a model's own files begin with.
func (m *Manifest) prefix() string {
	if prefix, ok := strings.CutSuffix(m.Model, "."+modelFile); ok {
		return prefix + "."
	}
	return ""
}

// Report returns the name of the page that shows the manifest.
func (m *Manifest) Report() string { return m.prefix() + ReportFile }

// pathsOfModels lists the files of a folder of several models.
func (m *Manifest) pathsOfModels() []string {
	paths := slices.Collect(maps.Keys(m.Files))
	for name, file := range m.Models {
		paths = append(paths, file, name+"."+ReportFile)
	}
	for _, part := range m.Each() {
		paths = append(paths, part.modelsAndData()...)
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// readParts reads the manifests of the models. One that cannot be read is left out, and opening it says why.
func (m *Manifest) readParts(dir string) {
	m.Parts = map[string]*Manifest{}
	for name, file := range m.Models {
		if part, err := readManifest(dir, file); err == nil && len(part.Models) == 0 {
			m.Parts[name] = part
		}
	}
}

// locate takes the path of a split folder or of a manifest in one.
func locate(path string) (dir, manifest string) {
	if IsManifest(path) {
		return filepath.Dir(path), filepath.Base(path)
	}
	return path, manifestFile
}

// IsManifest reports whether a path is named as a manifest is, that of a folder or of one of its models.
func IsManifest(path string) bool {
	return filepath.Base(path) == manifestFile || strings.HasSuffix(path, "."+manifestFile)
}

func errSeveral(dir string, m *Manifest) error {
	var paths []string
	for _, name := range m.ModelNames() {
		paths = append(paths, filepath.Join(dir, m.Models[name]))
	}
	return fmt.Errorf("%s holds %d models; give the manifest of one: %s", dir, len(paths), strings.Join(paths, ", "))
}

func (c *Contents) addDevices(count int) {
	for id := range count {
		c.Manifest.Devices = append(c.Manifest.Devices, Device{ID: id})
		c.data = append(c.data, &onnxio.DataFile{Name: fmt.Sprintf("device-%d.data", id)})
	}
}

// store gives the weights of a piece their places in its device's file.
func (c *Contents) store(p Piece) {
	for _, data := range c.dataOf(p.Device) {
		if data.Add(p.Graph); data.Size() > 0 {
			c.Manifest.Devices[p.Device].Data = data.Name
		}
	}
}
