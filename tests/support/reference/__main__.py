import shutil

from . import FOLDER, pages

texts = pages()
shutil.rmtree(FOLDER, ignore_errors=True)
for path, text in texts.items():
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
