// Gives each figure that has several steps its controls. book/tools/src/figures/steps.rs describes the markup.
for (const figure of document.querySelectorAll('figure[data-steps]:not([data-steps="1"])')) {
    const last = figure.dataset.steps - 1;
    figure.insertAdjacentHTML('beforeend', `<div class="controls">
        <button>Back</button><input type="range" max="${last}" value="0" aria-label="Step"><button>Next</button>
    </div>`);
    const [back, slider, next] = figure.lastElementChild.children;
    const stepsOf = element => element.dataset.step.split(' ').map(Number);

    const show = step => {
        slider.value = step;
        back.disabled = step === 0;
        next.disabled = step === last;
        for (const element of figure.querySelectorAll('[data-step]')) {
            element.classList.toggle('now', stepsOf(element).includes(step));
        }
    };
    back.onclick = () => show(slider.valueAsNumber - 1);
    next.onclick = () => show(slider.valueAsNumber + 1);
    slider.oninput = () => show(slider.valueAsNumber);
    // mdBook would take the arrow keys for turning the page.
    slider.onkeydown = event => event.stopPropagation();
    for (const element of figure.querySelectorAll('.lit')) {
        element.onclick = () => show(stepsOf(element).at(-1));
    }
    show(0);
}
