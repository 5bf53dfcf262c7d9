for (const button of document.querySelectorAll("button[data-copy]")) {
  button.addEventListener("click", async () => {
    const prompt = document.getElementById(button.dataset.copy);
    try {
      await navigator.clipboard.writeText(prompt.textContent);
      button.textContent = "Copied";
    } catch {
      // A page that is served over plain HTTP, or framed in a notebook, has no clipboard.
      getSelection().selectAllChildren(prompt);
      button.textContent = "Selected: press Ctrl+C";
    }
  });
}
