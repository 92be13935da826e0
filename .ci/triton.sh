#!/usr/bin/env bash
# Installs a Triton Inference Server that needs no GPU, as PREFIX/bin/tritonserver:  .ci/triton.sh PREFIX
# NVIDIA's wheel has the ensemble scheduler and the Python backend, which needs a shared libpython and NumPy 1.
# tritonclient has the schema of configurations.
set -euo pipefail
prefix=${1:?usage: .ci/triton.sh PREFIX}
[[ -x $prefix/bin/tritonserver ]] && exit
packages=$prefix/lib/python3.12/site-packages
server=$packages/pytriton/tritonserver
micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge python=3.12 pip
"$prefix/bin/pip" install --quiet --disable-pip-version-check 'numpy<2' 'onnxruntime<1.25' 'tritonclient[grpc]'
"$prefix/bin/pip" install --quiet --disable-pip-version-check --no-deps nvidia-pytriton==0.7.0
cp "$server/python_backend_stubs/3.12/triton_python_backend_stub" "$server/backends/python/"
cat >"$prefix/bin/tritonserver" <<END
#!/usr/bin/env bash
unset PYTHONPATH
export PATH="$prefix/bin:\$PATH" PYTHONHOME="$prefix" LD_LIBRARY_PATH="$packages/nvidia_pytriton.libs:$prefix/lib"
exec "$server/bin/tritonserver" --backend-directory "$server/backends" "\$@"
END
chmod +x "$prefix/bin/tritonserver"
