package folder

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/onnxsplit/onnxsplit/internal/base/parallel"
	"github.com/onnxsplit/onnxsplit/ir"
	"github.com/onnxsplit/onnxsplit/onnxio"
)

// Folder is a split folder as its files have it.
type Folder struct {
	Manifest *Manifest

	// Damage is an ErrDamaged if Read found a file that differs from its digest. The models are then what
	// the files hold now, and the manifest's verdict says nothing of them.
	Damage error

	// Whole is model.onnx.
	Whole *ir.Model

	// Chained is the stages, joined into one graph by the names of their inputs and outputs. It is what
	// the devices would compute.
	Chained *ir.Model

	// Stages has the graph of each stage, in the manifest's order.
	Stages []*ir.Graph
}

// Read reads a split folder, or the model of one whose manifest is at path, and checks its files against their
// digests. What it returns is all of one split, also while another process replaces the folder. Closing Chained
// closes all.
func Read(path string) (*Folder, error) {
	dir, _ := locate(path)
	const tries = 10 // a split takes longer than a read, so the second one mostly succeeds
	for range tries {
		// However a folder is replaced, its manifest is the first file to go.
		before, _ := os.Stat(filepath.Join(dir, manifestFile))
		f, err := read(dir, path)
		after, _ := os.Stat(filepath.Join(dir, manifestFile))
		vouched := err == nil && f.Damage == nil && len(f.Manifest.Files) > 0
		if vouched || unchanged(before, after) {
			return f, err
		}
		if err == nil {
			_ = f.Chained.Close()
		}
	}
	return nil, fmt.Errorf("%s was replaced while it was being read, %d times over; try again when nothing writes to it", dir, tries)
}

// unchanged takes nil for a missing file. A new file may get the identity of a removed one, but not its time too.
func unchanged(before, after fs.FileInfo) bool {
	if before == nil || after == nil {
		return before == after
	}
	return os.SameFile(before, after) && before.ModTime().Equal(after.ModTime())
}

func read(dir, path string) (*Folder, error) {
	m, err := ReadManifest(path)
	if err != nil {
		return nil, err
	} else if len(m.Models) > 0 {
		return nil, errSeveral(dir, m)
	}
	var reader onnxio.Reader
	return openAndCheck(&reader, dir, m, func() error { return m.checkFiles(&reader, dir) })
}

// Open reads what Write has put into dir, once that has called opens. m is the manifest, or one of its Parts. It checks
// no digest. Closing Chained closes all, and the source must stay open until then.
func (c *Contents) Open(dir string, m *Manifest) (*Folder, error) {
	return openAndCheck(&onnxio.Reader{Begun: c.data}, dir, m, func() error { return nil })
}

// Confirm, after Write has ended, returns an error unless the files have all that Open gave.
func (c *Contents) Confirm(dir string) error {
	for _, data := range c.data {
		if data.Size() == 0 {
			continue
		} else if err := data.Confirm(dir); err != nil {
			return err
		}
	}
	return nil
}

func openAndCheck(reader *onnxio.Reader, dir string, m *Manifest, check func() error) (*Folder, error) {
	f, err := open(reader, dir, m)
	damage := check()
	if err != nil || damage != nil && !errors.Is(damage, ErrDamaged) {
		return nil, errors.Join(cmp.Or(damage, err), reader.Close()) // damage explains a file that does not load
	}
	f.Damage, f.Chained.Files = damage, reader.Files()
	return f, nil
}

func open(reader *onnxio.Reader, dir string, m *Manifest) (*Folder, error) {
	models, err := load(reader, dir, m)
	if err != nil {
		return nil, err
	}
	whole := models[0]
	c := chain{Copier: ir.NewCopier(whole.Graph.Name), passed: map[string]*ir.Value{}, weights: map[string]*ir.Value{}}
	for _, v := range whole.Graph.Inputs {
		if v.Constant() == nil {
			c.passed[v.Name] = c.Value(v)
		}
	}
	stages := make([]*ir.Graph, len(m.Stages))
	for i, s := range m.Stages {
		stages[i] = models[1+i].Graph
		if err := c.add(stages[i]); err != nil {
			return nil, fmt.Errorf("%s: %w", filepath.Join(dir, s.File), err)
		}
	}
	for _, v := range whole.Graph.Outputs {
		if c.passed[v.Name] == nil {
			return nil, fmt.Errorf("%s: no stage gives the output %q", dir, v.Name)
		}
		c.To.Outputs = append(c.To.Outputs, c.passed[v.Name])
	}
	return &Folder{Manifest: m, Whole: whole, Chained: whole.WithGraph(c.To), Stages: stages}, nil
}

// load returns the whole model, and then the stages.
func load(reader *onnxio.Reader, dir string, m *Manifest) ([]*ir.Model, error) {
	names := []string{m.Model}
	for _, s := range m.Stages {
		names = append(names, s.File)
	}
	models, failures := make([]*ir.Model, len(names)), make([]error, len(names))
	parallel.New(0).Each(len(names), func(i int) { models[i], failures[i] = reader.Load(filepath.Join(dir, names[i])) })
	return models, cmp.Or(failures...)
}

// chain joins stages.
type chain struct {
	*ir.Copier
	passed  map[string]*ir.Value // the model's inputs, and the outputs of the stages so far
	weights map[string]*ir.Value // the constants so far, which the stages of a device may share
}

// connect makes each input of a stage stand for the value of its name.
func (c chain) connect(stage *ir.Graph) error {
	for _, v := range stage.Inputs {
		switch from := c.passed[v.Name]; {
		case v.Constant() != nil:
		case from == nil:
			return fmt.Errorf("it needs %q, which is neither an input of the model nor an output of an earlier stage", v.Name)
		case v.Weight != nil && (from.Weight == nil || !v.Weight.Identical(from.Weight)):
			return fmt.Errorf("its default for %q is not the model's", v.Name)
		case v.Type.DType != from.Type.DType || !v.Type.Shape.Compatible(from.Type.Shape):
			return fmt.Errorf("it declares %q as %v, but gets a %v", v.Name, v.Type, from.Type)
		default:
			c.Map[v] = from
		}
	}
	return nil
}

func (c chain) add(stage *ir.Graph) error {
	if err := c.connect(stage); err != nil {
		return err
	}
	for _, v := range stage.Initializers {
		if v.Overridable {
			continue
		}
		if same := c.weights[v.Name]; same != nil && same.Weight.Identical(v.Weight) {
			c.Map[v] = same
		}
		c.weights[v.Name] = c.Value(v)
	}
	for _, n := range stage.Nodes {
		c.Node(n)
	}
	for _, v := range stage.Outputs {
		c.passed[v.Name] = c.Value(v)
	}
	return nil
}
