"""A real Ollama and a real llama.cpp server, on loopback."""

import os
import shutil
import subprocess
from contextlib import contextmanager, suppress

import httpx2

from support.servers import free_port, unavailable, until

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The converted weights have no chat template, and Ollama allows tools only if it mentions them.
MODELFILE = '''
TEMPLATE """{{- if or .System .Tools }}<|im_start|>system
{{ .System }}{{ range .Tools }}
{{ . }}{{ end }}<|im_end|>
{{ end }}
{{- range .Messages }}{{ if ne .Role "system" }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}<tool_call>
{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
{{ end }}</tool_call>{{ end }}<|im_end|>
{{ end }}{{ end }}<|im_start|>assistant
"""
PARAMETER stop <|im_end|>
PARAMETER temperature 0
'''


@contextmanager
def running(program, arguments, ready_url, variables=None):
    if not shutil.which(program):
        unavailable(f"{program} is not on PATH")

    def is_ready():
        assert process.poll() is None, f"{program} has exited"
        with suppress(httpx2.TransportError):
            return httpx2.get(ready_url, trust_env=False, verify=False).is_success

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([program, *map(str, arguments)], env=variables, **quiet) as process:
        try:
            until(is_ready)
            yield
        finally:
            process.terminate()


@contextmanager
def ollama_server(weights, home, window, threads=1):
    """Its model is called `tiny`."""
    address = f"127.0.0.1:{free_port()}"
    variables = {"PATH": os.environ["PATH"], "HOME": str(home), "OLLAMA_HOST": address}
    variables |= {"OLLAMA_NO_CLOUD": "1", "OLLAMA_CONTEXT_LENGTH": str(window)}
    (home / "Modelfile").write_text(f"FROM {weights}{MODELFILE}PARAMETER num_thread {threads}\n")
    with running("ollama", ["serve"], f"http://{address}/api/ps", variables):
        create = ["ollama", "create", "tiny"]
        subprocess.run(create, cwd=home, env=variables, check=True, capture_output=True)
        yield f"http://{address}"


@contextmanager
def llama_server(weights, template, window, threads=1):
    port = free_port()
    arguments = ["-m", weights, "--host", "127.0.0.1", "--port", port, "--no-webui", "--no-warmup"]
    arguments += ["-c", window, "-np", 1, "-t", threads, "--temp", 0]
    arguments += ["--jinja", "--chat-template-file", template]
    with running("llama-server", arguments, f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}/v1"
